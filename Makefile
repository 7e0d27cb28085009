PYTHON ?= python3
PYTHON38 ?= python3.8
PYTHON310 ?= python3.10
BIN := .venv/bin

.PHONY: demo test lint docs wheel-check swift-check android-check jetpack-check

demo: .venv/edgekit-installed
	$(BIN)/edgekit demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python docs/generate.py

wheel-check: .venv/installed
	bash .ci/wheel-check

swift-check:
	bash checks/swift.sh

android-check: .venv/installed .venv/mediapipe/installed
	bash checks/android.sh
	$(BIN)/pytest tests/targets/test_other_programs.py -k tflite

jetpack-check: .venv/installed .venv/jetpack5/installed .venv/jetpack6/installed
	$(BIN)/pytest tests/runtime/test_standalone.py

.venv/mediapipe/installed:
	$(PYTHON) -m venv .venv/mediapipe
	.venv/mediapipe/bin/pip install mediapipe
	touch $@

# The NumPy and Pillow of each JetPack. Pillow 7.0's wheel has another libjpeg than the board's, so it is compiled.
.venv/jetpack5/installed:
	$(PYTHON38) -m venv .venv/jetpack5
	.venv/jetpack5/bin/pip install --no-binary pillow numpy==1.17.4 pillow==7.0.0 onnxruntime==1.10.0
	touch $@

.venv/jetpack6/installed:
	$(PYTHON310) -m venv .venv/jetpack6
	.venv/jetpack6/bin/pip install numpy==1.21.6 pillow==9.0.1 onnxruntime==1.15.1
	touch $@

# JetPack 5's Python, without torch. The tests run runtime.pyz on it, and skip that where it is absent.
.venv/py38/installed:
	$(PYTHON38) -m venv .venv/py38
	.venv/py38/bin/pip install numpy pillow onnxruntime
	touch $@

.venv/edgekit-installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e .
	touch $@

# With the test tools and every converter.
.venv/installed: .venv/edgekit-installed
	$(BIN)/pip install -e ".[dev]"
	touch $@
