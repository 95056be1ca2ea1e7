PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test test-long test-opinfo test-published lint docs fuzz bench gpu gpu-offline

demo: .venv/has-demo
	$(BIN)/python examples/digits.py

test: .venv/has-test
	$(BIN)/python -m pytest -q -n auto -m "not long"

test-long: .venv/has-test
	$(BIN)/python -m pytest -q -n auto -m long

test-opinfo: .venv/has-test .venv/has-peers
	PYTHONPATH=tests $(BIN)/python tests/pytorch/opinfo.py

test-published: .venv/has-peers
	$(BIN)/python tests/pytorch/published.py

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-docs
	PATH="$(CURDIR)/$(BIN):$$PATH" mkdocs build

fuzz: .venv/has-test
	PYTHONPATH=tests $(BIN)/python -m fuzzing

bench: .venv/has-bench .venv/has-engines
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/published.py

gpu: .venv/has-test .venv/has-cuda .venv/has-bench .venv/has-gpu-jax
	$(BIN)/python benchmarks/gpu.py --json gpu.json

# For a machine with no network, whose own Python has the compiled packages. Run `make carried` first, somewhere that
# has one, and take that folder along.
gpu-offline:
	PYTHONPATH=carried $(PYTHON) benchmarks/gpu.py --json gpu.json

carried:
	$(PYTHON) -m pip install --quiet --no-compile --no-deps --target $@ array-api-compat opt-einsum platformdirs termcolor tqdm

.venv/has-gpu-jax: | $(BIN)/pip
	$(BIN)/pip install --quiet "jax[cuda13]"
	touch $@

.venv/has-engines: | $(BIN)/pip
	$(BIN)/pip install --quiet onnxscript onnxruntime
	$(BIN)/pip install --quiet --no-deps openvino # without its telemetry package
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

include tools/platforms.mk
