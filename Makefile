PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test test-long test-opinfo test-published lint fuzz bench gpu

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

fuzz: .venv/has-test
	PYTHONPATH=tests $(BIN)/python -m fuzzing

bench: .venv/has-bench .venv/has-engines
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/published.py

gpu: .venv/has-test .venv/has-cuda .venv/has-bench .venv/has-gpu-jax
	$(BIN)/python benchmarks/gpu.py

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
