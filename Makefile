PYTHON ?= python3
BIN := .venv/bin
BUILD_INPUTS := pyproject.toml kernels/write_declarations.py $(shell find csrc -type f)
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test lint docs guides bench clean

demo: .venv/built
	manyfit compare wine

# The tests of one file share what JAX compiles, so they go to one worker.
test: .venv/with-dev
	pytest -n auto --dist loadfile

lint: .venv/with-dev
	ruff check .
	ruff format --check .
	mypy
	lint-imports --no-cache

# Any warning, such as a broken link or anchor, fails the build.
docs: .venv/with-dev
	rm -rf docs/api build/site
	sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site
	@echo "Open build/site/docs/index.html"

# Runs the manual's examples, and rewrites the output and pictures that its pages show.
guides: .venv/with-dev
	python tests/manual.py

bench: .venv/with-bench
	python bench/run.py $(ARGS)

clean:
	rm -rf .venv build dist docs/api

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Python edits take effect at once; an edit to the C needs this reinstall.
.venv/built: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/with-%: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ .venv/built

include csrc/tests/checks.mk release/release.mk
