PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
JS_READY := node_modules/.package-lock.json
CHAPTERS := $(wildcard book/*.py)
PYTEST := $(BIN)/pytest -rs --numprocesses auto
book test test-pages lab: export PATH := $(CURDIR)/$(BIN):$(PATH)
# Work runs side by side, on one thread each. Threads that share a busy core wait for each other, ten times slower.
book test test-pages lab: export OMP_NUM_THREADS ?= 1

.PHONY: install book test test-pages test-gpu lab sync lint bench picture clean

book: $(READY)
	$(BIN)/jupyter-book build . -W --keep-going --all

install: $(READY)

test: $(READY)
	$(PYTEST) --dist worksteal tests --ignore tests/browser/test_pages.py
	$(PYTEST) --dist loadfile --nbval-lax --nbval-current-env $(CHAPTERS:.py=.ipynb)

test-pages: book
	$(PYTEST) tests/browser/test_pages.py

# This uses the Python at hand, not .venv, whose torch may be a CPU build.
test-gpu:
	PYTHONPATH=$(CURDIR) $(PYTHON) tests/devices/on_gpu.py

lab: $(READY)
	$(BIN)/jupyter lab book

sync: $(READY)
	$(BIN)/jupytext --to ipynb --update $(CHAPTERS)

lint: $(READY) $(JS_READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

bench: $(READY)
	for script in $(filter-out benchmarks/harness.py,$(wildcard benchmarks/*.py)); do $(BIN)/python $$script || exit; done

picture: $(READY)
	$(BIN)/python -c "from rlbias_core import problems, views; \
		views.two_updates(problems.four_states.batch(), 0.9).savefig('book/_static/two_updates.png', dpi=110)"

clean:
	rm -rf _build

$(READY): requirements.txt pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q $(PIP_OPTIONS) -r requirements.txt
	$(BIN)/python -c "import matplotlib.font_manager"  # builds its cache now, and not in a chapter
	touch $@

$(JS_READY): package.json package-lock.json
	npm ci --silent
