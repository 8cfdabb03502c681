# Every target builds the extension modules in place. Most first set up what they need in $(VENV); those for a GPU
# use $(PYTHON) as it is, and no network.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP_INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check $(PIP_OPTIONS)
export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))
# The mock driver prints why it kills the process on the real stderr, which pytest must leave alone.
CUDA_TESTS = --capture=sys tests/cuda
COMPARE_ARCHITECTURES = $(BIN)/python tests/ecosystem/compare_architectures.py --packages $(VENV)/ecosystem
# The CPU tests check the kernels of every instruction set. The other targets need only those of this machine.
BUILD_OPTIONS = $(if $(filter test test-cpu-backend,$(MAKECMDGOALS)),,--native)
WHEEL_PYTHONS ?= 3.11 3.12 3.13 3.14

.PHONY: build demo test test-cpu-backend test-cuda-backend test-ecosystem test-architectures sanitize lint stubs docs bench
.PHONY: build-offline test-cuda bench-cuda wheels clean

build: $(VENV)/build.ready
	$(BIN)/python setup.py --quiet build_ext --inplace $(BUILD_OPTIONS)
	$(BIN)/python -m compileall -q -j 0 ctensor

demo: build
	$(BIN)/python examples/quickstart.py

test: test-cpu-backend test-cuda-backend test-ecosystem

test-cpu-backend: build $(VENV)/test.ready
	$(BIN)/python -m pytest

test-cuda-backend: build $(VENV)/test.ready
	$(BIN)/python -m pytest $(CUDA_TESTS)

test-ecosystem: build $(VENV)/test.ready $(VENV)/ecosystem.ready
	$(COMPARE_ARCHITECTURES) transformers:bert,gemma3,mixtral,whisper timm:efficientnet,vision_transformer

test-architectures: build $(VENV)/test.ready $(VENV)/ecosystem.ready
	$(COMPARE_ARCHITECTURES) $(ARGS)

sanitize: build $(VENV)/test.ready
	$(BIN)/python tools/sanitize.py $(ARGS)

lint: $(VENV)/test.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/cython-lint $$(find ctensor tests -name '*.pyx' -o -name '*.pxd')
	$(BIN)/mypy

stubs: build $(VENV)/test.ready
	$(BIN)/python tools/make_stubs.py

docs: build $(VENV)/docs.ready
	rm -rf docs/api
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/docs

bench: build $(VENV)/test.ready
	$(BIN)/python benchmarks/compare.py $(ARGS)
	$(if $(ARGS),,$(BIN)/python benchmarks/files.py)

build-offline:
	$(PYTHON) setup.py --quiet build_ext --inplace --native

# It first asks for the GPU's name, so that it cannot pass on the mock driver. Most of the time goes to NVRTC, so the
# tests run in parallel, with pytest-xdist.
test-cuda: build-offline
	$(PYTHON) -c "import ctensor; print(ctensor.cuda.get_device_name())"
	$(PYTHON) -m pytest --quiet --numprocesses=logical --maxprocesses=12 $(CUDA_TESTS) $(ARGS)

bench-cuda: build-offline
	$(PYTHON) benchmarks/gpu.py $(ARGS)

wheels:
	tools/build_wheels.sh $(WHEEL_PYTHONS)

clean:
	rm -rf build dist *.egg-info
	find ctensor -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.ready: requirements/%.txt | $(BIN)/python
	$(PIP_INSTALL) -r $<
	touch $@

# One pip at a time may write to the environment.
$(VENV)/test.ready $(VENV)/docs.ready: | $(VENV)/build.ready

$(VENV)/ecosystem.ready: requirements/ecosystem.txt requirements/ecosystem-no-deps.txt | $(BIN)/python
	rm -rf $(VENV)/ecosystem
	$(PIP_INSTALL) --no-compile --target $(VENV)/ecosystem -r requirements/ecosystem.txt
	$(PIP_INSTALL) --no-compile --target $(VENV)/ecosystem --no-deps -r requirements/ecosystem-no-deps.txt
	touch $@
