PYTHON ?= python3
BIN := .venv/bin

.PHONY: soak demo test test-vm lint bench

demo: .venv/.product
	$(BIN)/rouse demo

test: .venv/.dev
	$(BIN)/pytest -n auto

test-vm: .venv/.dev
	nice $(BIN)/pytest tests/vm --timeout=3600 --durations=0 -v

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/.dev
	$(BIN)/python -m tests.simulation
	$(BIN)/python -m tests.simulation.sweep
	$(BIN)/python -m tests.simulation.sabotage
	$(BIN)/python -m tests.faults.storm 200

bench: .venv/.dev .venv/.peers
	$(BIN)/python -m tests.bench $(PARTS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "Rouse needs Python 3.14 or later: try make PYTHON=python3.14")'
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ .venv/.product

# Apart, so that their packages and pytest plugins stay out of the tests.
.venv/.peers: pyproject.toml | $(BIN)/python
	$(BIN)/python -m venv .venv/peers
	.venv/peers/bin/pip install --quiet '.[peers]'
	@touch $@
