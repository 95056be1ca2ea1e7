"""Train the digit classifier, export it as an object file, and classify the held-out images from a C program."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
from command_line import Parser, positive, short_errors
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import nabla_lite as nb

parser = Parser(description=__doc__)
parser.add_argument("--epochs", type=positive, default=40)
parser.add_argument("--out", type=Path, default="digits_in_c", help="the folder for the object file and the program")
parser.add_device()
options = parser.parse_args()

nb.manual_seed(0)
images, labels = load_digits(return_X_y=True)
train_images, test_images, train_labels, test_labels = train_test_split(
    images.astype(np.float32), labels, test_size=0.25, stratify=labels, random_state=0
)
model = nb.nn.Sequential(nb.nn.Linear(64, 128), nb.nn.Tanh(), nb.nn.Linear(128, 10)).to(options.device)
optimizer = nb.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def scores(pixels):
    return model(pixels.to(options.device) / 8 - 1)


@nb.jit
def step(pixels, targets):
    nb.nn.functional.cross_entropy(scores(pixels), targets.to(options.device)).backward()
    optimizer.step()
    optimizer.zero_grad()


loader = nb.data.DataLoader((train_images, train_labels), 64, shuffle=True, drop_last=True)
for _ in range(options.epochs):
    for batch in loader:
        step(*batch)

with short_errors():
    options.out.mkdir(parents=True, exist_ok=True)
    nb.export(lambda pixels: scores(pixels).argmax(), (test_images[0],), options.out / "digits.o")
    shutil.copy(Path(__file__).with_name("classify.c"), options.out)
    print(f"wrote digits.o, digits.h and classify.c in {options.out}")
    subprocess.run(["cc", "classify.c", "digits.o", "-lm", "-o", "classify"], cwd=options.out, check=True)

lines = "\n".join(" ".join(map(str, image)) for image in test_images)
answers = subprocess.run([options.out.resolve() / "classify"], input=lines, text=True, capture_output=True, check=True)
found = np.array(answers.stdout.split(), int)
print(f"the C program's accuracy on {len(found)} held-out images: {np.mean(found == test_labels):.1%}")
