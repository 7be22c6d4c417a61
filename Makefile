PYTHON ?= python3
VENV ?= .venv
PYTEST_ARGS ?=

PINS = -r requirements/runtime.txt -r requirements/dev.txt
PYTEST = $(VENV)/bin/pytest -n auto --maxprocesses 8 --dist loadfile

.PHONY: demo test test-all test-oldest test-slow lint docs bench

demo: .venv-demo/.ready
	@.venv-demo/bin/otel-replay demo

test: $(VENV)/.ready
	$(PYTEST) -m "not full and not slow" $(PYTEST_ARGS)

test-all: $(VENV)/.ready
	$(PYTEST) -m "not slow" $(PYTEST_ARGS)

test-oldest:
	$(MAKE) test VENV=.venv-oldest PINS="-r requirements/dev.txt --overrides requirements/oldest.txt"

test-slow: $(VENV)/.ready
	$(VENV)/bin/pytest -m slow $(PYTEST_ARGS)

lint: $(VENV)/.ready
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy --strict
	$(VENV)/bin/lint-imports --no-cache

docs: $(VENV)/.ready
	$(VENV)/bin/python docs/generate/api.py
	$(VENV)/bin/python docs/generate/patches.py

bench: $(VENV)/.ready
	$(VENV)/bin/python benchmarks/run.py

.venv-demo/.ready: requirements/runtime.txt pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet -r requirements/runtime.txt -e .
	touch $@

$(VENV)/.ready: $(wildcard requirements/*.txt) pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -c requirements/dev.txt uv
	$(VENV)/bin/uv pip install --quiet --compile-bytecode -p $(VENV) $(PINS) -e .
	touch $@
