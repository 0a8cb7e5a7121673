PYTHON ?= python3
BIN = .venv/bin
PYTEST = OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

.PHONY: run test test-slow lint docs

run: .venv/installed  ## Train the example on all three backends
	$(BIN)/lockstep compare

test: .venv/installed
	$(PYTEST) -m "not slow"

test-slow: .venv/installed  ## Whole scripts, several frameworks at once, clusters and pages
	$(PYTEST) -m slow

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed  ## Rewrite the list of causes from their definitions
	$(BIN)/python -X utf8 -c "from lockstep.checking.causes import manual; print(manual(), end='')" > docs/causes.md

.venv/installed: pyproject.toml $(wildcard requirements/*.txt)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -r requirements/cpu.txt -e ".[dev]"
	touch $@
