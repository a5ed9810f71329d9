PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs bench experiments

demo: $(VENV)/installed-demo
	$(BIN)/python -m experiments.demo

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -q -n 2

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

bench: $(VENV)/installed-bench
	$(BIN)/python -m experiments.benchmark $(ONLY)

ALL := overview usvm_paper uncertainty credit_study default_membership tune_gammas find_flips few_shot kernel_beliefs accuracy

experiments: $(VENV)/installed-demo
	for name in $(or $(ONLY),$(ALL)); do $(BIN)/python -m experiments.$$name || exit; done

docs: $(VENV)/installed-docs
	$(BIN)/python -m zensical build --clean --strict

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
