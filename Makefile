PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
JS_READY := node_modules/.package-lock.json
# The two longest come first, so that the cores finish together.
LONGEST := $(wildcard book/*_your_agent.py book/*_grid_world.py)
CHAPTERS := $(LONGEST) $(filter-out $(LONGEST),$(wildcard book/*.py))
CHECK_VERSION := import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit( \
	'requirements.txt needs Python 3.11 to 3.14, not %d.%d. Name one: make install PYTHON=python3.13' % sys.version_info[:2])
PYTEST := $(BIN)/pytest -rs --numprocesses auto
# A process takes a whole chapter, and keeps its outputs for the build.
RUN_CHAPTERS := PYTHONPATH=scripts $(PYTEST) -p keep_outputs --dist loadfile --no-loadscope-reorder \
	--nbval-lax --nbval-current-env
NOTEBOOKS := $(CHAPTERS:.py=.ipynb)
# These open the built book.
PAGE_TESTS := tests/browser/test_pages.py tests/browser/test_downloads.py
book test test-pages lab: export PATH := $(CURDIR)/$(BIN):$(PATH)
# Work runs side by side, on one thread each. Threads that share a busy core wait for each other, ten times slower.
book test test-pages lab: export OMP_NUM_THREADS ?= 1

.PHONY: install book test test-pages test-gpu lab sync clear-outputs lint bench picture clean

book: $(READY)
	$(if $(REUSE),,rm -rf _build/.jupyter_cache && $(RUN_CHAPTERS) -q $(NOTEBOOKS))
	$(BIN)/jupyter-book build . -W --keep-going --all

install: $(READY)

test: $(READY)
	$(PYTEST) --dist worksteal tests $(addprefix --ignore ,$(PAGE_TESTS))
	$(RUN_CHAPTERS) $(NOTEBOOKS)

test-pages: book
	$(PYTEST) $(PAGE_TESTS)

# This uses the Python at hand, not .venv, whose torch may be a CPU build.
test-gpu:
	PYTHONPATH=$(CURDIR) $(PYTHON) tests/devices/on_gpu.py

lab: sync
	$(BIN)/jupyter lab book

sync: $(READY)
	$(BIN)/python scripts/sync.py

clear-outputs: sync
	$(BIN)/jupyter nbconvert --clear-output $(NOTEBOOKS)

lint: $(READY) $(JS_READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

bench: $(READY)
	for script in $(filter-out %/harness.py %/book.py,$(wildcard benchmarks/*.py)); do $(BIN)/python $$script || exit; done

picture: $(READY)
	$(BIN)/python -c "from rlbias_core import problems, views; \
		views.two_updates(problems.four_states.batch(), 0.9).savefig('book/_static/two_updates.png', dpi=110)"

clean:
	rm -rf _build

$(READY): requirements.txt pyproject.toml
	@test -x $(BIN)/pip || { $(PYTHON) -c "$(CHECK_VERSION)" && $(PYTHON) -m venv .venv; }
	$(BIN)/pip install -q $(PIP_OPTIONS) -r requirements.txt
	@# The kernel gets the name that the chapters use, or Lab would change the header of each script that it saves.
	$(BIN)/python -m ipykernel install --sys-prefix --display-name "Python 3"
	touch $@

$(JS_READY): package.json package-lock.json
	npm ci --silent
