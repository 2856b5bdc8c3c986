PYTHON ?= python3
CONDA ?= micromamba
BIN := .venv/bin
PEERS := .venv/peers
READY := .venv/.ready
# Tests run two at a time, so neither should take every core for its linear algebra.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal

.PHONY: demo test test-slow lint manual benchmark

demo: $(READY)
	$(BIN)/python examples/engel.py

test: $(READY)
	$(PYTEST)

test-slow: $(READY)
	$(PYTEST) -m slow

manual: $(READY)
	$(BIN)/mkdocs build --strict

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The README's figures. For another script, pass RUN="sparse.py --only speed".
RUN ?= speed.py --only spline first global_local --chains 2,accuracy.py --only twelve,studies.py --only quantal
benchmark: $(PEERS)/.ready
	echo '$(RUN)' | tr , '\n' | while read -r script; do $(PEERS)/bin/python benchmarks/$$script || exit; done

# The peers pin older libraries, so they have an environment of their own.
$(PEERS)/.ready: pyproject.toml benchmarks/environment.yml
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --editable '.[benchmark]'
	$(CONDA) env create --yes --quiet --prefix $(CURDIR)/.venv/r --file benchmarks/environment.yml
	touch $@

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
