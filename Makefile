PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
DEMO ?= runs/demo

.PHONY: install demo demo-mushrooms test lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@

demo: install
	$(BIN)/python -m segharness.demo reef $(DEMO)/reef
	$(BIN)/python train.py experiment=demo dataset.root=$(DEMO)/reef output_dir=$(DEMO)/reef-$$(date +%Y%m%d-%H%M%S)

demo-mushrooms: install
	$(BIN)/python -m segharness.demo mushrooms $(DEMO)/mushrooms
	$(BIN)/python train.py experiment=demo_mushrooms dataset.root=$(DEMO)/mushrooms/synwbm \
		eval.m18k.root=$(DEMO)/mushrooms/m18k output_dir=$(DEMO)/mushrooms-$$(date +%Y%m%d-%H%M%S)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy harness models
	PYTHONPATH=. $(BIN)/lint-imports --no-cache

# One thread a test process: the tests' tensors are too small to share out.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4
