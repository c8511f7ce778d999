# Each target sets up what it needs. Choose an interpreter with: make test PYTHON=python3.12

NEW_ENOUGH := import sys; assert sys.version_info >= (3, 11); print("%d.%d" % sys.version_info[:2])
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c '$(NEW_ENOUGH)' >/dev/null 2>&1 && echo $$python && break; done)
VERSION := $(shell $(or $(PYTHON),false) -c '$(NEW_ENOUGH)' 2>/dev/null)
ifeq ($(VERSION),)
$(error dmvc needs Python 3.11 or later; name one with PYTHON=/path/to/python)
endif

VENV ?= .venv-$(VERSION)
LOCK := requirements-dev.lock
INSTALL := $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
	--constraint $(LOCK)
PYTEST := OMP_NUM_THREADS=1 $(VENV)/bin/python -m pytest -n auto --maxprocesses 4 --dist loadfile
# Compiling every installed module takes minutes. Those in use are compiled when first imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo quick test lowest newest lint docs lock clean

help:
	@echo "make demo    cluster handwritten digits that lack some views"
	@echo "make quick   run the tests that are not marked slow"
	@echo "make test    run all the tests (ARGS=... goes to pytest)"
	@echo "make lowest  run them on the lowest versions that pyproject.toml allows"
	@echo "make newest  run them on the newest versions, and with scanpy and muon"
	@echo "make lint    run ruff and mypy"
	@echo "make docs    build the manual and the reference as build/site/index.html"
	@echo "make lock    bring $(LOCK) in line with pyproject.toml (ARGS=--upgrade renews it)"
	@echo "make clean   delete $(VENV)"

demo: $(VENV)/.runtime
	$(VENV)/bin/dmvc demo

quick: $(VENV)/.dev
	$(PYTEST) -m "not slow" $(ARGS)

test: $(VENV)/.dev
	$(PYTEST) $(ARGS)

# Each has an environment of its own, in which the lock has no say.
lowest: RESOLUTION := lowest-direct
newest: RESOLUTION := highest
newest: PEERS := scanpy muon igraph
lowest newest: $(VENV)/.created
	$(INSTALL) uv
	$(VENV)/bin/uv venv --quiet --clear --python $(VENV)/bin/python $(VENV)/$@
	$(VENV)/bin/uv pip compile pyproject.toml --quiet --python $(VENV)/$@ --resolution $(RESOLUTION) \
		$(foreach extra,mudata parquet r s3 slurm,--extra $(extra)) --output-file $(VENV)/$@/versions.txt
	$(VENV)/bin/uv pip install --quiet --python $(VENV)/$@ --constraint $(VENV)/$@/versions.txt \
		--editable ".[tests]" $(PEERS)
	$(subst $(VENV),$(VENV)/$@,$(PYTEST)) $(ARGS)

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

docs: $(VENV)/.dev
	$(VENV)/bin/python docs/gather.py
	$(VENV)/bin/zensical build --clean --strict

lock: $(VENV)/.created
	$(INSTALL) uv
	$(VENV)/bin/uv pip compile pyproject.toml --quiet --extra dev --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make lock" --output-file $(LOCK) $(ARGS)

clean:
	rm -rf $(VENV)

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/.runtime: $(VENV)/.created pyproject.toml $(LOCK)
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev: $(VENV)/.created pyproject.toml $(LOCK)
	$(INSTALL) --editable ".[dev]"
	@touch $@ $(VENV)/.runtime
