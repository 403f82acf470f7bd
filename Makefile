PYTHON ?= python3
DEVICE ?= auto
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: lab test browser lint notebooks

lab: $(INSTALLED)  ## open the course in JupyterLab
	$(BIN)/jupyter lab notebooks/00_forgetting.ipynb --ServerApp.root_dir=. $(LAB_FLAGS)

test: $(INSTALLED)  ## run the tests, on two processes of one thread each
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

browser: $(INSTALLED)  ## work every explorer in a real JupyterLab, and leave screenshots in build/screenshots
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 -m browser tests/course/test_in_jupyterlab.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

notebooks: $(INSTALLED)  ## run every notebook in full, and store its outputs
	$(BIN)/python scripts/run_notebooks.py --device $(DEVICE)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"cltoolkit needs Python 3.11 or later. Name one, as in: make lab PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install $(PIP_FLAGS) --editable ".[lab,dev,dask]"
	touch $@
