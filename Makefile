# Each target works alone in a fresh clone.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# CUDA 13 needs driver 580 and a Turing card or later; CUDA 12 needs driver 525.
CUDA_EXTRA ?= $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
	| awk -F', ' 'NR == 1 && $$1 + 0 >= 525 { print ($$1 + 0 >= 580 && $$2 + 0 >= 7.5) ? "cuda13" : "cuda12" }')
comma := ,
WITH_CUDA := $(if $(CUDA_EXTRA),$(comma)$(CUDA_EXTRA))

# Tests start thousands of commands. Where Python may not keep bytecode, each would compile afresh.
PYTEST := $(BIN)/python -m compileall -q ipcpipe services tests/support && \
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-long test-gpu chaos view-memory lint
.PRECIOUS: $(VENV)/with-%$(CUDA_EXTRA)

demo: $(VENV)/with-plot$(CUDA_EXTRA)
	$(BIN)/ipcpipe demo

test: $(VENV)/with-test$(CUDA_EXTRA)
	$(PYTEST) -m "not long"

test-long: $(VENV)/with-test$(CUDA_EXTRA)
	$(PYTEST) -m long

test-gpu: $(VENV)/with-bench$(CUDA_EXTRA)
	PYTHON=$(BIN)/python tests/on_gpu.sh

chaos: $(VENV)/with-test$(CUDA_EXTRA)
	$(BIN)/python -m tests.faults.chaos --device cpu --kills 1000
	$(BIN)/python -m tests.faults.pipeline_chaos --kills 200
	$(BIN)/python -m tests.faults.bridge_chaos --faults 200

view-memory: $(VENV)/with-test$(CUDA_EXTRA)
	$(BIN)/python -m benchmarks.view_memory

lint: $(VENV)/with-lint$(CUDA_EXTRA)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.:services $(BIN)/lint-imports --no-cache

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-%$(CUDA_EXTRA): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*$(WITH_CUDA)]'
	touch $@
