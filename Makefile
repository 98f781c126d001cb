PYTHON ?= python3
VENV ?= .venv
ARGS ?=

BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed

# TensorFlow's CUDA wheels would overwrite PyTorch's, so on a GPU host it gets its own environment.
FOR_TENSORFLOW := $(abspath $(VENV))/tensorflow
ifneq ($(shell nvidia-smi --list-gpus 2>/dev/null | grep ^GPU),)
ON_GPUS := $(FOR_TENSORFLOW)/installed
run test-gpu notebooks: export FEEDBENCH_TENSORFLOW_PYTHON ?= $(FOR_TENSORFLOW)
endif

.PHONY: run test test-gpu lint notebooks rendered env

run: $(INSTALLED) $(ON_GPUS)
	$(BIN)/feedbench compare $(ARGS)

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

# One at a time, since they time the GPU.
test-gpu: $(INSTALLED) $(ON_GPUS)
	$(BIN)/python -m pytest -m gpu $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

notebooks: $(INSTALLED) $(ON_GPUS)
	PYTHONPATH=tests/support $(BIN)/python tests/project/test_notebooks.py $(ARGS)

rendered: $(INSTALLED)
	PYTHONPATH=tests/support $(BIN)/python tests/report/test_rendered.py

env: $(INSTALLED) $(ON_GPUS)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[all,dev]'
	touch $@

$(FOR_TENSORFLOW)/installed: $(INSTALLED)
	$(PYTHON) -m venv $(FOR_TENSORFLOW)
	$(FOR_TENSORFLOW)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[opencv]' 'tensorflow[and-cuda]'
	echo 'export FEEDBENCH_TENSORFLOW_PYTHON="$(FOR_TENSORFLOW)"' >> $(BIN)/activate
	touch $@
