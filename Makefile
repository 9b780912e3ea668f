PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-long test-sparse lint benchmark gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	DS_BUILD_OPS=0 $(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/introfactor train kg-demo --ranks 2
	$(BIN)/introfactor eval runs/kg-demo
	$(BIN)/introfactor predict runs/kg-demo --head 'Adam Hartfield' --relation has_grandfather --top 3 --include-known
	$(BIN)/introfactor train lm-demo --ranks 2
	$(BIN)/introfactor generate runs/lm-demo --prompt 'The function '

test: install
	$(BIN)/pytest

test-long: install
	$(BIN)/pytest -m long

# Both packages compile from source, for many minutes.
test-sparse: install
	$(BIN)/pip install --no-build-isolation --constraint constraints.txt torch-scatter torch-sparse
	$(BIN)/pytest tests/layers tests/test_examples.py

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

benchmark: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[benchmarks]'
	$(BIN)/python -m benchmarks --write
	$(BIN)/python -m benchmarks plot

gpu: install
	$(BIN)/pytest tests/models tests/layers tests/tasks/lm/test_generation.py
	$(BIN)/python -m benchmarks --write
