# Other platforms, from an x86-64 Linux machine. docs/platforms.md says what each target needs installed.

.PHONY: test-arm test-windows test-macos test-newest test-oldest test-hosts

NEWEST_PYTHON = 3.15
TESTERS = pytest pytest-xdist hypothesis==6.177.3 mpmath scikit-learn einops setuptools
NEEDED = $(shell $(PYTHON) -c "import tomllib; print(*map(repr, tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies']))")
WHEELS_FOR = $(PYTHON) -m pip install --quiet --upgrade --only-binary :all: --no-compile $(NEEDED) $(TESTERS)

.venv-arm/bin/python: pyproject.toml
	rm -rf .venv-arm && mkdir .venv-arm
	mmdebstrap --quiet --variant extract --arch arm64 --include python3,libstdc++6 bookworm .venv-arm/root
	$(WHEELS_FOR) --target .venv-arm/root/usr/lib/python3/dist-packages --python-version 3.11 \
		$(foreach glibc,17 24 26 27 28 34,--platform manylinux_2_$(glibc)_aarch64) --platform manylinux2014_aarch64
	install -D tools/emulated_python.sh $@

.venv-windows/bin/wine: pyproject.toml
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv-windows --channel conda-forge --platform win-64 python=3.12
	$(WHEELS_FOR) colorama pip --target .venv-windows/Lib/site-packages --python-version 3.12 --platform win_amd64
	x86_64-w64-mingw32-ld --dll --entry 0 tools/bcryptprimitives.def -o .venv-windows/bcryptprimitives.dll
	install -D tools/wine.sh $@
	$@ winecfg -v win10

.venv-newest/bin/python:
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv-newest --channel conda-forge python=$(NEWEST_PYTHON) pip
