PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal
# Which tests `make test` runs, by their marks.
MARKS := not ci and not slow

.PHONY: demo test test-slow lint bench api site docs

demo: .venv/installed
	$(BIN)/actiongap demo --force

test: .venv/installed-dev
	$(PYTEST) -m "$(MARKS)"

test-slow: .venv/installed-dev
	$(PYTEST) -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy action_gap cli
	$(BIN)/lint-imports

api: .venv/installed
	$(BIN)/python docs/make_api.py

# Strict, so that a broken link or anchor fails it.
site: .venv/installed-docs
	$(BIN)/zensical build --strict --clean

docs: site
	$(BIN)/zensical serve

# Every script runs, and the status says whether any missed a target.
bench: .venv/installed-dev
	status=0; for script in speed.py agents_speed.py "narrow_data.py speed" importing.py scale.py "gaps_speed.py large"; do \
		$(BIN)/python benchmarks/$$script || status=1; \
	done; exit $$status

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --constraint constraints.txt --editable .
	touch $@

.venv/installed-docs: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --constraint constraints.txt --editable ".[docs]"
	touch $@ .venv/installed

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --constraint constraints.txt --editable ".[dev]"
	touch $@ .venv/installed .venv/installed-docs
