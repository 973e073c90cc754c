# The first installed Python that the package supports. `make run PYTHON=...` names another.
CANDIDATES := python3 python3.14 python3.13 python3.12 python3.11
IS_SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))
FOUND = $(firstword $(foreach name,$(CANDIDATES),$(shell $(name) -c '$(IS_SUPPORTED)' 2>/dev/null && echo $(name))))
PYTHON ?= $(or $(FOUND),$(error bistable needs Python 3.11 to 3.14. Install one, or add PYTHON=/its/path))
BIN := .venv/bin

.PHONY: install run figure1 bytecode test test-slow test-oldest lint docs keys bench gpu-check figures

.venv/package: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# The package with its extras, and the development tools.
install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/package

# Figure 1 at a sixth of its length.
run: .venv/package
	$(BIN)/bistable -m experiment=figure1 K=200,400,800 eval_every=100 repeats=5

figure1: .venv/package
	$(BIN)/bistable -m experiment=figure1

# With PYTHONDONTWRITEBYTECODE set, each process that a test starts would compile the source anew.
bytecode: install
	$(BIN)/python -m compileall -q src

test: bytecode
	$(BIN)/pytest --quiet --numprocesses 2

test-slow: bytecode
	$(BIN)/pytest --quiet --numprocesses 2 -m slow

# The lowest version of each dependency that pyproject.toml allows, in an environment of its own.
test-oldest:
	$(PYTHON) -m venv --clear .venv-oldest
	.venv-oldest/bin/pip install --quiet uv
	.venv-oldest/bin/uv pip install --quiet --python .venv-oldest --resolution lowest-direct --editable '.[dev]'
	.venv-oldest/bin/pytest --quiet --numprocesses 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python scripts/collect_manual.py
	$(BIN)/zensical build --clean --strict

# Writes docs/keys.md from conf/. A test fails if that page is out of date.
keys: .venv/package
	$(BIN)/python scripts/write_keys.py

bench: install
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/pip install --quiet --ignore-requires-python --no-deps betty-ml==0.2.1
	$(BIN)/python scripts/benchmark

# The tests of CUDA and a short benchmark, on a machine with a GPU. It writes gpu-check.txt.
gpu-check: install
	$(BIN)/python scripts/gpu_check.py

# Runs every experiment that the docs show, and copies its figure there.
figures: .venv/package
	$(BIN)/python scripts/refresh_figures.py
