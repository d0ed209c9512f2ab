PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
DEMO ?= runs/demo
NOW := $(shell date +%Y%m%d-%H%M%S)

.PHONY: install demo demo-loveda demo-mushrooms bench gpu-check gpu-check-simulated test test-fast test-lowest test-newest lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -c constraints.txt -e '.[dev]'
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

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

# Uses .venv if there is one, and otherwise the Python at hand, through links that need no install.
GPU_PYTHON = $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))
LINKED := build/linked
GPU_TESTS = $(GPU_PYTHON) -m pytest -q -rfEs --durations 5 -m gpu tests/gpu tests/simulated

# The benchmarks run even if a test fails: the machine may not be there for a second try.
gpu-check: export PYTHONPATH := $(CURDIR)/$(LINKED):$(PYTHONPATH)
gpu-check: export HF_HUB_OFFLINE := 1
gpu-check:
	rm -rf $(LINKED) && mkdir -p $(LINKED)/segharness
	ln -s "$(CURDIR)"/harness/* "$(CURDIR)/models" "$(CURDIR)/conf" $(LINKED)/segharness/
	$(GPU_PYTHON) -c "import hydra, lightning, msgspec, pycocotools, pytest" || \
		{ echo "CONTRIBUTING.md lists what gpu-check needs, and how to bring it to an offline machine."; exit 1; }
	$(GPU_PYTHON) -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch sees no GPU here.')"
	status=0; \
	$(GPU_TESTS) || status=1; \
	$(GPU_PYTHON) -m benchmarks.model_share || status=1; \
	$(GPU_PYTHON) -m benchmarks b2 logits live devices --device cuda --rounds 1 || status=1; \
	exit $$status

# The same tests on the simulated device, which cannot compile. It shows that they run, and nothing about a GPU.
gpu-check-simulated: install
	CUDA_VISIBLE_DEVICES= HF_HUB_OFFLINE=1 $(GPU_TESTS) -p tests.simulated.plugin -k "not compiled" $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy harness models
	PYTHONPATH=. $(BIN)/lint-imports --no-cache

# Each process takes a stretch of neighbouring tests, so that a module's fixtures are seldom built twice.
IN_PARALLEL := -n auto --maxprocesses 4 --dist worksteal

# One thread a test process: the tests' tensors are too small to share out.
test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -q $(IN_PARALLEL)

# Without the linters, and without the tests that train, start processes or download.
test-fast: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q $(IN_PARALLEL) -m "not slow and not network"

# The tests on the lower bounds of pyproject.toml, or on the newest releases, each in an environment of several GB.
# They need uv. Choose the interpreter as in `make test-lowest PYTHON=python3.12`.
UV ?= uv
TRIAL_VENV ?= build/$@
test-lowest: RESOLUTION := lowest-direct
test-newest: RESOLUTION := highest
test-lowest test-newest:
	test -x $(TRIAL_VENV)/bin/python || $(UV) venv --quiet --seed --python $(PYTHON) $(TRIAL_VENV)
	$(UV) pip compile --quiet --python $(TRIAL_VENV) --resolution $(RESOLUTION) --upgrade pyproject.toml \
		--output-file $(TRIAL_VENV)/versions.txt
	$(UV) pip install --quiet --python $(TRIAL_VENV) --constraint $(TRIAL_VENV)/versions.txt \
		--compile-bytecode --editable '.[dev]'
	OMP_NUM_THREADS=1 $(TRIAL_VENV)/bin/pytest -q $(IN_PARALLEL) $(ARGS)
