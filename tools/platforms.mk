# Other platforms, from an x86-64 Linux machine. docs/platforms.md says what each target needs installed.

.PHONY: test-arm test-windows test-macos test-newest test-newest-briefly test-oldest test-hosts

NEWEST_PYTHON ?= 3.15
PYTEST = -m pytest -q -n auto -p no:cacheprovider -m "not long"
# The op table, the math functions' errors, the transforms, checkpoints and the runtime. The simulated GPU is left out.
PORTABLE = tests/array tests/compiler/llvm tests/transforms tests/checkpoints tests/runtime/test_runtime.py -k "not cuda and not gpu"

# QEMU 7.2 itself aborts when any forked child of a threaded process starts a thread.
test-arm: .venv-arm/bin/python
	PYTHONPATH=. $< examples/digits.py
	$< $(PYTEST) $(PORTABLE) --deselect tests/runtime/test_runtime.py::test_a_forked_child_can_compute

# In a clone without symbolic links, as Git makes there. So it tests what is committed.
WINDOWS_PYTHON = $(CURDIR)/.venv-windows/bin/wine $(CURDIR)/.venv-windows/python.exe
test-windows: .venv-windows/bin/wine
	rm -rf build/windows
	git clone --quiet --config core.symlinks=false . build/windows
	cd build/windows && $(WINDOWS_PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation --force-reinstall .
	cd build && $(WINDOWS_PYTHON) windows/examples/digits.py
	cd build/windows && $(WINDOWS_PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation --editable .
	cd build/windows && $(WINDOWS_PYTHON) $(PYTEST) $(PORTABLE)

test-macos: .venv/has-test .venv/has-macos
	$(BIN)/python $(PYTEST) tests/platforms/macos.py

test-newest: .venv-newest/has-testers
	.venv-newest/bin/python $(PYTEST) $(WITHOUT_EXTRAS)

test-newest-briefly: .venv-newest/has-testers
	.venv-newest/bin/python $(PYTEST) tests/runtime/test_runtime.py tests/guards tests/jit/test_jit.py tests/transforms/test_control.py

test-oldest: .venv-oldest/has-testers
	.venv-oldest/bin/python $(PYTEST) $(WITHOUT_EXTRAS)

test-hosts: .venv/has-test
	$(BIN)/python -m pytest -q tests/platforms/hosts.py

WITHOUT_EXTRAS = $(addprefix --ignore tests/,examples export pytorch explain test_benchmarks.py test_distributed.py test_docs.py test_packaging.py)
TESTERS = array-api-compat pytest pytest-xdist hypothesis==6.177.3 mpmath scikit-learn einops setuptools
NEEDED = $(shell $(PYTHON) -c "import tomllib; print(*map(repr, tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies']))")
FOREIGN_WHEELS = $(PYTHON) -m pip install --quiet --upgrade --only-binary :all: --no-compile $(NEEDED) $(TESTERS)
CONDA_FORGE = micromamba create --quiet --yes --channel conda-forge --prefix

.venv-arm/bin/python: pyproject.toml
	rm -rf .venv-arm && mkdir .venv-arm
	mmdebstrap --quiet --variant extract --arch arm64 --include python3,libstdc++6 bookworm .venv-arm/root
	$(FOREIGN_WHEELS) --target .venv-arm/root/usr/lib/python3/dist-packages --python-version 3.11 \
		$(foreach glibc,17 24 26 27 28 34,--platform manylinux_2_$(glibc)_aarch64) --platform manylinux2014_aarch64
	install -D tools/emulated_python.sh $@

.venv-windows/bin/wine: pyproject.toml
	$(CONDA_FORGE) $(CURDIR)/.venv-windows --platform win-64 python=3.11
	$(FOREIGN_WHEELS) colorama pip --target .venv-windows/Lib/site-packages --python-version 3.11 --platform win_amd64
	x86_64-w64-mingw32-ld --dll --entry 0 tools/bcryptprimitives.def -o .venv-windows/bcryptprimitives.dll
	WINEPREFIX=$(CURDIR)/.venv-windows/wine WINEDEBUG=-all wine winecfg -v win10
	install -D tools/wine.sh $@

.venv-newest/has-testers: pyproject.toml
	$(CONDA_FORGE) $(CURDIR)/.venv-newest python=$(NEWEST_PYTHON) pip
	.venv-newest/bin/python -m pip install --quiet --upgrade $(NEEDED) $(TESTERS)
	touch $@

# Each dependency at the least version that pyproject.toml allows
.venv-oldest/has-testers: pyproject.toml
	$(CONDA_FORGE) $(CURDIR)/.venv-oldest python=3.11 pip
	.venv-oldest/bin/python -m pip install --quiet $(subst >=,==,$(NEEDED)) $(TESTERS)
	touch $@
