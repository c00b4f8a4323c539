PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
export PATH := $(BIN):$(PATH):$(CURDIR)/.tools/conda/bin

.PHONY: demo test test-fast lint programs gpu constraints

demo: .venv/has-train
	$(BIN)/rollcast demo

test: lint programs
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-fast: lint programs
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

programs:
	@scripts/install-programs.sh

# onnxruntime-gpu overwrites onnxruntime's files, so it replaces that package.
gpu: .venv/has-train
	$(BIN)/python -m pip uninstall --quiet --yes onnxruntime onnxruntime-gpu
	$(INSTALL) --group gpu

# Pins what .venv holds. A local label, such as +cpu, would match one build only.
constraints: .venv/has-dev
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'

.venv/has-train: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) --editable '.[train]'
	touch $@

.venv/has-dev: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) --editable '.[zero-shot]' --group dev
	touch $@
