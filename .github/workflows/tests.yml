name: tests
on: [push, pull_request]
permissions: { contents: read }

jobs:
  everything:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - run: sudo apt-get update && sudo apt-get install -y graphviz
      - run: make lint test test-long docs

  platforms:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
        python: ["3.11", "3.15"]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "${{ matrix.python }}" }
      - run: python -m pip install --editable ".[demo]" pytest pytest-xdist hypothesis==6.177.3 mpmath einops array-api-compat
      - run: python examples/digits.py
      - run: >
          python -m pytest -q -n auto -m "not long" -k "not cuda and not gpu"
          tests/array tests/compiler/llvm tests/transforms tests/checkpoints tests/runtime/test_runtime.py
