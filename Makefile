PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

# For a server without libGL, where the usual OpenCV cannot be imported.
HEADLESS = $(BIN)/python -m pip install -c constraints.txt --force-reinstall --no-deps opencv-python-headless

# Linux's usual torch brings 2.5 GB of CUDA, which only an NVIDIA card can use. The CPU build has an index of its own.
# `make install TORCH_INDEX=` takes the usual build anyway.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
NO_CUDA = test "$$(uname)" = Linux && ! $(BIN)/python -c "import ctypes; ctypes.CDLL('libcuda.so.1')" 2>/dev/null
INDEX_ANSWERS = timeout 10 $(BIN)/python -c "from urllib.request import Request, urlopen; \
	urlopen(Request('$(TORCH_INDEX)/torch/', headers={'User-Agent': 'llmcam'}))" 2>/dev/null
CPU_TORCH = $(BIN)/python -m pip install -c constraints.txt --no-deps --index-url $(TORCH_INDEX) torch torchvision

.PHONY: install demo export lint test test-full bench docs train

install: $(INSTALLED)

$(INSTALLED): settings.ini setup.py constraints.txt
	@test -x $(BIN)/python || { $(PYTHON) -Bc "import setup; setup.check(pinned=True)" && $(PYTHON) -m venv .venv; }
	@if test -n "$(TORCH_INDEX)" && $(NO_CUDA); then \
		if ! $(INDEX_ANSWERS); then echo "The index of torch's CPU build cannot be reached: taking the usual build, with CUDA."; \
		elif echo "No NVIDIA driver here: taking torch's CPU build." && $(CPU_TORCH); then :; \
		else echo "torch's CPU build could not be installed: taking the usual build, with CUDA."; fi; \
	fi
	$(BIN)/python -m pip install -c constraints.txt -e ".[local,web,mcp,cluster,trees,dev]"
	$(BIN)/python -c "import cv2" 2>/dev/null || $(HEADLESS)
	touch $@

demo: install
	$(BIN)/llmcam demo

export: install
	$(BIN)/ruff format -q
	$(BIN)/nbdev-clean
	$(BIN)/nbdev-export

lint: install
	$(BIN)/python tests/check_export.py
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	@command -v quarto >/dev/null || { echo "make docs needs Quarto. Install it from quarto.org or conda-forge."; exit 1; }
	PATH="$(CURDIR)/$(BIN):$$PATH" nbdev-docs

train: install
	$(BIN)/python -m training.check
	$(BIN)/python -m training.train $(OPTIONS)

CLIPS ?= ../shared/scenes

bench: install
	$(BIN)/python benchmarks/bench.py $(CLIPS)

# Notebooks run with a data folder of their own and no second look, and with one torch thread each where two run at once.
NBTEST = home=$$(mktemp -d) && trap 'rm -rf "$$home"' EXIT && LLMCAM_HOME=$$home LLMCAM_SECOND_LOOK=none $(BIN)/nbdev-test

test: lint
	export OMP_NUM_THREADS=1 && $(NBTEST) --n-workers 2
	$(NBTEST) training/method.ipynb
	$(BIN)/pytest -m "not full"

test-full: install
	for notebook in $$(grep -rl '| embedded' nbs); do ($(NBTEST) --flags embedded --cell-timeout 1800 $$notebook) || exit; done
	$(BIN)/pytest -m full
