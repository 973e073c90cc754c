PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run figure1 test test-slow lint bench figures

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# Figure 1 at a sixth of its length.
run: install
	$(BIN)/bistable -m experiment=figure1 K=200,400,800 eval_every=100

figure1: install
	$(BIN)/bistable -m experiment=figure1

test: install
	$(BIN)/pytest --quiet --numprocesses 2

test-slow: install
	$(BIN)/pytest --quiet --numprocesses 2 -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python scripts/benchmark

# Runs every experiment that the docs show, and copies its figure there.
figures: install
	$(BIN)/python scripts/refresh_figures.py
