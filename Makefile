PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST ?= $(VENV)/lowest

.PHONY: demo test lint lowest bench soak field-trial

demo: $(VENV)/.core
	$(BIN)/svm-cvx compare

test: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadgroup

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual's examples and the command, with the lowest versions that pyproject.toml allows.
lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	grep -oE '[a-z0-9-]+(\[[a-z,]+\])?>=[0-9.]+' pyproject.toml | sed -E 's/(\[.*\])?>=/==/' > $(LOWEST)/pins.txt
	$(LOWEST)/bin/python -m pip install --quiet --constraint $(LOWEST)/pins.txt --editable ".[dev,exact,mip,dask,onnx]"
	$(LOWEST)/bin/python -m pytest -n auto --maxprocesses 4 --dist loadgroup tests/cli tests/estimators/search tests/test_docs.py -k "cli or search or examples"

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/run.py $(ARGS)

soak: $(VENV)/.test
	$(BIN)/python benchmarks/soak.py $(ARGS)

field-trial: $(VENV)/.bench
	$(BIN)/python benchmarks/field_trial.py $(ARGS)

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test: $(VENV)/.core
	$(BIN)/python -m pip install --quiet --editable ".[dev,exact,mip,dask,onnx]"
	touch $@

$(VENV)/.bench: $(VENV)/.core
	$(BIN)/python -m pip install --quiet --editable ".[bench,exact,mip,dask]"
	touch $@
