#!/bin/sh
# Arm's Python under QEMU. It is told that this script is its executable, so the processes that it starts are emulated too.
root=$(dirname "$0")/../root
PYTHONHOME=$root/usr exec qemu-aarch64 -cpu "${QEMU_CPU:-neoverse-n1}" -L "$root" -0 "$0" "$root/usr/bin/python3" "$@"
