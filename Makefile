PYTHON ?= python3
BIN := .venv/bin
# Most of the time goes in starting processes, which uses one core. A file's tests share its fixtures,
# and files keep their order so that the long end-to-end ones start first.
PYTEST := PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-slow bench docs lint install

demo: install
	@$(BIN)/leakgrid demo

test: install
	$(PYTEST) -m 'not slow'

test-slow: install
	$(PYTEST) -m slow --dist loadgroup

bench: .venv/peers
	$(BIN)/python benchmarks/training_speed.py
	$(BIN)/python benchmarks/stack_speed.py
	$(BIN)/python benchmarks/model_cost.py
	$(BIN)/python benchmarks/sweep_speed.py
	$(BIN)/python benchmarks/dp_speed.py
	$(BIN)/python benchmarks/audit_speed.py
	$(BIN)/python benchmarks/audit_start.py
	$(BIN)/python benchmarks/audit_memory.py
	$(BIN)/python benchmarks/audit_peer.py
	$(BIN)/python benchmarks/gpu_check.py

.venv/peers: .venv/installed
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m pip install --no-deps torchattacks==3.5.1 sacroml==2.0.1
	touch $@

docs: install
	$(BIN)/python docs/tables.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("leakgrid needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
