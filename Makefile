PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# A strict editable install is a tree of links that mypy can follow. It is made again when a file is added.
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --config-settings editable_mode=strict --editable
SOURCE_DIRECTORIES := $(shell find tuning models data -type d -not -name __pycache__)

.PHONY: demo test test-unit lint gpu

demo: .venv/installed
	$(BIN)/dgtune run

test: .venv/installed-dev
	$(BIN)/pytest

test-unit: .venv/installed-dev
	$(BIN)/pytest tests/unit

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p dgtune
	$(BIN)/lint-imports --no-cache

# With the PyTorch, timm and pytest that $(PYTHON), 3.12 or newer, has already: no Ray and no network.
# ARGS go to the benchmark.
gpu:
	$(PYTHON) -m pip install --quiet --no-deps --no-build-isolation --ignore-requires-python --upgrade --target build/gpu .
	PYTHONPATH=build/gpu $(PYTHON) -m pytest -o addopts=--import-mode=importlib tests/gpu
	PYTHONPATH=build/gpu $(PYTHON) benchmarks/run.py gpu $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml $(SOURCE_DIRECTORIES) | $(BIN)/python
	@echo "Installing into .venv. The first time, with PyTorch, this takes a few minutes."
	$(INSTALL) .
	@touch $@

.venv/installed-dev: pyproject.toml $(SOURCE_DIRECTORIES) | $(BIN)/python
	$(INSTALL) ".[test,lint]"
	@touch $@ .venv/installed
