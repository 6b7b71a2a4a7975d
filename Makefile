PYTHON ?= python3
BIN := .venv/bin
# The real servers that `make test-live` drives; all of them unless some are named.
SERVERS ?=
# Likewise, the major versions of Gradio for its scripted apps.
GRADIO ?=

.PHONY: demo test test-live test-deploy lint bench docs

demo: .venv/.runtime
	$(BIN)/samestream demo

# Many tests start a process, which would otherwise compile every module again.
test: .venv/.dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-live: .venv/.dev
	LIVE_SERVERS="$(SERVERS)" GRADIO="$(GRADIO)" $(BIN)/pytest tests/live

test-deploy: .venv/.dev
	$(BIN)/pytest tests/deploy

bench: .venv/.dev
	$(BIN)/python -m bench.compare

docs: .venv/.runtime
	$(BIN)/python docs/generate.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11, 1) or sys.exit("Python 3.11.1 or newer is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@ .venv/.runtime
