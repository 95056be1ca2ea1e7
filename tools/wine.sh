#!/usr/bin/env bash
# Wine for Windows' Python. It takes Microsoft's own C runtime, which comes with that Python, since Wine 8's lacks
# functions that NumPy calls. A crash starts no debugger.
set -o pipefail
home=$(cd "$(dirname "$0")/.." && pwd)
export WINEPREFIX="$home/wine" WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n;winedbg.exe=d"
wineserver --wait # a program that starts while the last one is being cleared away would fail
wine "$@" 2>&1 < /dev/null | cat # that Python cannot start if its streams are files
