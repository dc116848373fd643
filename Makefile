PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint packages

demo: $(VENV)/installed
	$(BIN)/kernellab bench gemm

test: $(VENV)/installed
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n 3 --dist loadfile

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

packages: $(VENV)/installed
	PYTHON=$(PYTHON) UV=$(BIN)/uv .ci/packages

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
