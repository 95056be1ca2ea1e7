/* Reads images of 64 numbers from 0 to 16, and prints the digit in each. digits_in_c.py writes digits.h and digits.o. */

#include <stdio.h>

#include "digits.h"

int main(void) {
    static char workspace[DIGITS_WORKSPACE_BYTES];
    float pixels[64];
    int64_t digit;
    for (;;) {
        for (int n = 0; n < 64; n++) {
            if (scanf("%f", &pixels[n]) != 1) {
                if (n == 0 && feof(stdin)) return 0;
                fputs("each image must be 64 numbers\n", stderr);
                return 1;
            }
        }
        if (digits(pixels, &digit, workspace) != 0) return 1;
        printf("%d\n", (int)digit);
    }
}
