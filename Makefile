PYTHON ?= python3
PYTEST_ARGS ?=

.PHONY: demo test test-slow lint bench

demo: .venv-demo/.ready
	@.venv-demo/bin/otel-replay demo

test: .venv/.ready
	.venv/bin/pytest -m "not slow" $(PYTEST_ARGS)

test-slow: .venv/.ready
	.venv/bin/pytest -m slow $(PYTEST_ARGS)

lint: .venv/.ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy --strict
	.venv/bin/lint-imports --no-cache

bench: .venv/.ready
	.venv/bin/python benchmarks/run.py

.venv-demo/.ready: requirements/runtime.txt pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet -r requirements/runtime.txt -e .
	touch $@

.venv/.ready: requirements/runtime.txt requirements/dev.txt pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet -c requirements/dev.txt uv
	.venv/bin/uv pip install --quiet --compile-bytecode -p .venv -r requirements/runtime.txt -r requirements/dev.txt -e .
	touch $@
