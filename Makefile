PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# The directory of NAME.csv.gz files that the benchmarks read.
DATA ?= data

.PHONY: demo test test-slow lint docs bench bench-everything paper-a paper-b

demo: $(VENV)/library
	$(BIN)/python examples/demo.py

test: $(VENV)/dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

# The long tests, and the kernels with their bounds checked.
test-slow: $(VENV)/dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m slow
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR="$$(mktemp -d)" $(BIN)/pytest -q -n auto -m "" \
		tests/numerics tests/diversity tests/method/test_method_formulas.py \
		tests/method/test_determinism.py tests/inference/test_operation_kernels.py \
		tests/pool/test_learners.py tests/data/test_feature_encoder.py \
		--ignore tests/numerics/test_runtime_environment.py

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/dev
	$(BIN)/zensical build --strict

BENCHMARKS = accuracy ablation default-pool agreement speed serving cost routing decisions ood \
	regression scale guarantees

bench: $(VENV)/dev
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks $$name $(DATA) || exit; done

bench-everything: $(VENV)/dev
	$(BIN)/python -m benchmarks everything

paper-a paper-b: $(VENV)/library
	$(BIN)/python -m benchmarks $@ $(wildcard $(DATA))

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/library: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@ $(VENV)/library
