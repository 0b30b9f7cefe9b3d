PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TORCH := $(VENV)/torch
PARALLEL := --numprocesses auto --maxprocesses 8

.PHONY: demo test test-torch lint bench clean

demo: $(VENV)/.installed
	$(BIN)/gputool occupancy samples/kernels.ptx --arch H100 --block 256

test: lint
	$(BIN)/pytest $(PARALLEL)
	$(MAKE) test-torch

# The main environment has Triton 3.9. This has torch with its own Triton, and beside it the oldest.
test-torch: $(TORCH)/.installed
	$(TORCH)/bin/pytest $(PARALLEL) --dist loadfile tests/pytorch tests/core/triton_runs
	PYTHONPATH=$(abspath $(TORCH))/oldest $(TORCH)/bin/pytest $(PARALLEL) tests/core/triton_runs

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# One missed target fails the run, but only after the other figures are out.
bench: $(VENV)/.installed-test
	$(BIN)/pip install --quiet --editable '.[bench]'
	status=0; for script in benchmarks/bench_*.py benchmarks/soak_*.py; do \
		$(BIN)/python $$script || status=1; done; exit $$status

clean:
	rm -rf $(VENV) build dist .*_cache .hypothesis

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@ $(VENV)/.installed

$(TORCH)/.installed: pyproject.toml | $(BIN)/pip
	$(PYTHON) -m venv $(TORCH)
	$(TORCH)/bin/pip install --quiet --editable '.[test-torch]'
	$(TORCH)/bin/pip install --quiet --upgrade --no-deps --target $(TORCH)/oldest triton==3.6.0
	touch $@
