PYTHON ?= python3
VENV ?= .venv
ARGS ?=
SECONDS ?= 600

BIN := $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
NATIVE := $(wildcard src/feedbench/data/native/*)
KERNEL := $(filter-out %module.c,$(filter %.c,$(NATIVE)))
HEADERS = $(shell $(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')
# Each marks a finished install. The second adds the test libraries, which a user does not need.
INSTALLED := $(VENV)/installed
WITH_DEV := $(VENV)/installed-dev

# TensorFlow's CUDA wheels would overwrite PyTorch's, so on a GPU host it gets its own environment.
FOR_TENSORFLOW := $(abspath $(VENV))/tensorflow
ifneq ($(shell nvidia-smi --list-gpus 2>/dev/null | grep ^GPU),)
ON_GPUS := $(FOR_TENSORFLOW)/installed
run test-gpu notebooks: export FEEDBENCH_TENSORFLOW_PYTHON ?= $(FOR_TENSORFLOW)
endif

.PHONY: run test test-gpu lint notebooks rendered env minio fuzz

run: $(INSTALLED) $(ON_GPUS)
	$(BIN)/feedbench compare $(ARGS)

test: $(WITH_DEV)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

# One at a time, since they time the GPU.
test-gpu: $(WITH_DEV) $(ON_GPUS)
	$(BIN)/python -m pytest -m gpu $(ARGS)

lint: $(WITH_DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(CC) -fsyntax-only -Wall -Wextra -Wconversion -Wshadow -Werror -isystem $(HEADERS) $(filter %.c,$(NATIVE))

# It needs clang with libFuzzer, and libjpeg-turbo's headers.
fuzz: $(WITH_DEV)
	$(BIN)/python fuzz/seeds.py build/corpus
	clang -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -Isrc/feedbench/data/native \
		fuzz/kernel.c $(KERNEL) -ljpeg -o build/fuzz
	cd build && ./fuzz corpus -max_len=8000 -max_total_time=$(SECONDS) $(ARGS)

notebooks: $(WITH_DEV) $(ON_GPUS)
	PYTHONPATH=tests/support $(BIN)/python tests/project/test_notebooks.py $(ARGS)

rendered: $(WITH_DEV)
	PYTHONPATH=tests/support $(BIN)/python tests/report/test_rendered.py

env: $(WITH_DEV) $(ON_GPUS)

# The S3 server that the tests of object storage start.
minio: $(VENV)/minio/bin/minio

$(VENV)/minio/bin/minio: | $(BIN)/activate
	micromamba create --yes --quiet --prefix $(abspath $(VENV))/minio --override-channels --channel conda-forge minio-server
	test -x $@

# Only once, since it would drop the line that TensorFlow's environment adds to this file.
$(BIN)/activate:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml constraints.txt $(NATIVE) | $(BIN)/activate
	$(INSTALL) '.[all]'
	touch $@

$(WITH_DEV): pyproject.toml constraints.txt $(NATIVE) | $(BIN)/activate
	$(INSTALL) '.[all,dev]'
	touch $(INSTALLED) $@

$(FOR_TENSORFLOW)/installed: pyproject.toml constraints.txt | $(BIN)/activate
	$(PYTHON) -m venv $(FOR_TENSORFLOW)
	$(FOR_TENSORFLOW)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[opencv,s3,gcs,hf,https]' 'tensorflow[and-cuda]'
	grep -q FEEDBENCH_TENSORFLOW_PYTHON $(BIN)/activate || \
		echo 'export FEEDBENCH_TENSORFLOW_PYTHON="$(FOR_TENSORFLOW)"' >> $(BIN)/activate
	touch $@
