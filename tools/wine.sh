#!/usr/bin/env bash
# Wine for Windows' Python. It takes Microsoft's own C runtime, which comes with that Python, and has no WMI: Wine 8's
# lack functions that NumPy and the platform module call. A crash starts no debugger.
home=$(cd "$(dirname "$0")/.." && pwd)
export WINEPREFIX="$home/wine" WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n;wbemprox=d;winedbg.exe=d"
set -o pipefail
wine "$@" 2>&1 < /dev/null | cat # that Python cannot start if its streams are files
