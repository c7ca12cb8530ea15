# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)
# The tests start many processes, and without bytecode each would compile PyTorch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long test-models test-gpu test-install lint bench sweep fuzz docs

demo: $(VENV)/.actc
	$(BIN)/actc demo

test: $(VENV)/.test
	$(BIN)/pytest -q -n auto

test-long: $(VENV)/.test
	$(BIN)/pytest -q -n auto -m long

test-models: $(VENV)/.models
	ACTC_TEST_MODELS=1 $(BIN)/pytest -q -k real_models

test-gpu: $(VENV)/.test
	ACTC_TEST_GPU=1 $(BIN)/pytest -q -m '' tests/gpu
	$(BIN)/python benchmarks/gpu.py

test-install:
	PYTHON=$(PYTHON) scripts/check_install.sh

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports

bench: $(VENV)/.models
	export ACTC_CACHE_DIR=$$(mktemp -d) && export TORCHINDUCTOR_CACHE_DIR=$$ACTC_CACHE_DIR/inductor && \
	$(BIN)/python benchmarks/run.py && BENCH_THREADS=2 $(BIN)/python benchmarks/run.py && rm -r "$$ACTC_CACHE_DIR"

sweep: $(VENV)/.test
	$(BIN)/python scripts/sweep.py
	$(BIN)/python scripts/sweep_pairs.py

fuzz: $(VENV)/.test
	ACTC_FUZZ_EXAMPLES=1000 $(BIN)/pytest -q -n auto -m '' tests/fuzz
	$(BIN)/python scripts/fuzz.py
	$(BIN)/python scripts/fuzz.py --loops 0 1000
	$(BIN)/python scripts/fuzz.py --mixed

docs: $(VENV)/.test
	$(BIN)/python scripts/reference.py

$(VENV)/.actc: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.test: $(VENV)/.actc
	$(BIN)/pip install -q --no-compile -e '.[test]'
	touch $@

$(VENV)/.models: $(VENV)/.test
	$(BIN)/pip install -q numba transformers
	touch $@
