PYTHON ?= python3
PYTHON38 ?= python3.8
BIN := .venv/bin

.PHONY: demo test lint wheel-check

demo: .venv/installed
	$(BIN)/edgekit demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: .venv/installed
	bash .ci/wheel-check

# JetPack 5's Python, without torch. The tests run runtime.pyz on it, and skip that where it is absent.
.venv/py38/installed:
	$(PYTHON38) -m venv .venv/py38
	.venv/py38/bin/pip install numpy pillow onnxruntime
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[dev]"
	touch $@
