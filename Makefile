PYTHON ?= python3
DEVICE ?= auto
BIN := .venv/bin
INSTALLED := .venv/.installed
TEACH := .venv/.teach
PRETRAINED := .venv/.pretrained
INSTALL ?= $(BIN)/python -m pip install
LOWEST_TESTS := tests/data/test_own_tables.py tests/data/test_own_pixels.py tests/data/test_downloads.py \
	tests/core/test_edited_code.py tests/core/test_samples.py tests/core/test_trained_models.py \
	tests/protect/test_protect_fine_tuning.py tests/course/test_common_plots.py tests/course/test_course_bases.py

.PHONY: lab test lowest browser lint notebooks handouts marks slides site

lab: $(INSTALLED)  ## open the course in JupyterLab
	$(BIN)/jupyter lab notebooks/00_forgetting.ipynb --ServerApp.root_dir=. $(LAB_FLAGS)

test: $(TEACH) $(PRETRAINED)  ## run the tests, on two processes of one thread each
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

lowest: $(INSTALLED)  ## run a short set of tests on the lowest versions that pyproject.toml allows
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python build/lowest
	$(BIN)/uv pip install --quiet --python build/lowest --resolution lowest-direct --editable . \
		"pytest>=8" "hypothesis>=6.100" "nbclient>=0.10"
	OMP_NUM_THREADS=1 build/lowest/bin/pytest $(LOWEST_TESTS)

browser: $(TEACH) $(PRETRAINED)  ## work every explorer in a real JupyterLab, and leave screenshots in build/screenshots
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 -m browser tests/course/test_in_jupyterlab.py tests/course/test_publishing.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

notebooks: $(PRETRAINED)  ## run every notebook in full, and store its outputs
	$(BIN)/python scripts/run_notebooks.py --device $(DEVICE)

handouts: $(TEACH)  ## write the students' edition of the assignments to build/handouts
	$(BIN)/python scripts/make_handouts.py

marks: $(TEACH)  ## mark SUBMISSIONS, a folder or a zip archive, into build/marks.csv; this runs the students' code
	@test -n "$(SUBMISSIONS)" || { echo "Name the folder, as in: make marks SUBMISSIONS=~/week3"; exit 1; }
	$(BIN)/python scripts/mark_class.py "$(SUBMISSIONS)" $(MARK_FLAGS)

slides: $(TEACH)  ## write the lessons as slides to build/slides
	$(BIN)/python scripts/make_slides.py

site: $(TEACH)  ## write the course as a web site to build/site
	$(BIN)/python scripts/make_site.py

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"cltoolkit needs Python 3.11 or later. Name one, as in: make lab PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable ".[lab,dev,dask]"
	touch $@

$(PRETRAINED): $(INSTALLED)
	$(INSTALL) --editable ".[pretrained]"
	touch $@

# nbgrader would add its menus and services to `make lab`. Marking needs none of them, so they are turned off in .venv.
$(TEACH): $(INSTALLED)
	$(INSTALL) --editable ".[teach]"
	mkdir -p .venv/etc/jupyter/labconfig/page_config.d
	echo '{"disabledExtensions": {"@jupyter/nbgrader": true}}' > .venv/etc/jupyter/labconfig/page_config.d/no-nbgrader.json
	rm -f .venv/etc/jupyter/jupyter_server_config.d/nbgrader.json
	touch $@
