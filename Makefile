PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
DEMO ?= runs/demo
NOW := $(shell date +%Y%m%d-%H%M%S)

.PHONY: install demo demo-loveda demo-mushrooms test lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@

demo: install
	$(BIN)/python -m segharness.demo reef $(DEMO)/reef
	$(BIN)/python train.py experiment=demo dataset.root=$(DEMO)/reef output_dir=$(DEMO)/reef-$(NOW)

demo-loveda: install
	$(BIN)/python -m segharness.demo landcover $(DEMO)/landcover
	$(BIN)/python train.py experiment=demo_loveda dataset.root=$(DEMO)/landcover/real \
		dataset.synthetic.root=$(DEMO)/landcover/synthetic output_dir=$(DEMO)/loveda-$(NOW)

demo-mushrooms: install
	$(BIN)/python -m segharness.demo mushrooms $(DEMO)/mushrooms
	$(BIN)/python train.py experiment=demo_mushrooms dataset.root=$(DEMO)/mushrooms/synwbm \
		eval.m18k.root=$(DEMO)/mushrooms/m18k output_dir=$(DEMO)/mushrooms-$(NOW)
	$(BIN)/segharness compare $(DEMO)/mushrooms-$(NOW)/*/m18k --output-dir $(DEMO)/mushrooms-$(NOW)/comparison

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy harness models
	PYTHONPATH=. $(BIN)/lint-imports --no-cache

# One thread a test process: the tests' tensors are too small to share out.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4
