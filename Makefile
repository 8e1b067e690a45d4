PYTHON ?= python3
TOKCHECK_DEV_CACHE ?= $(HOME)/.cache/tokcheck-dev
TOKCHECK_CORPUS ?= $(abspath ../shared/corpus)
export TOKCHECK_DEV_CACHE TOKCHECK_CORPUS

BIN := .venv/bin
CACHE := $(TOKCHECK_DEV_CACHE)
# Every checkout shares this environment, so tokcheck is not installed in it.
CONFORMANCE_PYTHON := PYTHONPATH="$(CURDIR)" "$(CACHE)/venv/bin/python"

.PHONY: demo test test-oldest test-newest lint conformance conformance-setup plain-corpus corpus knowledge export-matrix generated-exports versions mutation tensor-mutation fixtures bench docs fuzz

# The GGUF is faulty, so the demo succeeds only on status 1. A crash exits with 1 too, hence the first line.
demo: .venv/.test
	@$(BIN)/tokcheck compare fixtures/bpe fixtures/bpe.gguf >/dev/null
	$(BIN)/tokcheck compare fixtures/bpe fixtures/bpe-faulty.gguf; test $$? -eq 1

test: .venv/.test
	$(BIN)/python -m pytest -q -n auto --ignore tests/conformance $(ARGS)

# The floor of requires-python, and the newest Python for which every dependency has a wheel.
OLDEST_PYTHON ?= 3.10
NEWEST_PYTHON ?= 3.14

test-oldest: .venv/.uv
	bash scripts/test_with_versions.sh $(OLDEST_PYTHON) lowest-direct $(ARGS)

test-newest: .venv/.uv
	bash scripts/test_with_versions.sh $(NEWEST_PYTHON) highest $(ARGS)

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/tokcheck rules --format markdown | diff -u docs/rules.md - || { echo "Run make docs."; exit 1; }

docs: .venv/.test
	$(BIN)/tokcheck rules --format markdown >docs/rules.md

conformance: conformance-setup
	$(CONFORMANCE_PYTHON) -m pytest -q -n 2 tests/conformance $(ARGS)

# The conformance tools hold `tokenizers` at 0.2x. A plain install gets 1.x, so the corpus is tried there too.
# The converter needs torch, which that install lacks.
plain-corpus: .venv/.test conformance-setup
	$(BIN)/python -m pytest -q -n 2 -k 'not with_its_weights' \
		$(addprefix tests/conformance/test_,corpus.py corpus_exports.py more_published.py) $(ARGS)

export-matrix: conformance-setup
	TOKCHECK_EXPORT_MATRIX=1 $(CONFORMANCE_PYTHON) -m pytest -q -n 2 tests/conformance/test_export.py $(ARGS)

generated-exports: conformance-setup
	$(CONFORMANCE_PYTHON) -m tests.conformance.generated $(ARGS)

versions: conformance-setup
	TOKCHECK_EVERY_VERSION=1 $(CONFORMANCE_PYTHON) -m pytest -q -n 2 -rP tests/conformance/test_versions.py $(ARGS)

mutation: conformance-setup
	$(CONFORMANCE_PYTHON) -m tests.conformance.mutation $(ARGS)

tensor-mutation: conformance-setup
	TOKCHECK_TENSOR_MUTANTS=100 $(CONFORMANCE_PYTHON) -m pytest -q -n 2 -rP tests/conformance/test_mutation.py -k damaged_tensor

conformance-setup:
	PYTHON="$(PYTHON)" bash scripts/setup_conformance.sh

# `make knowledge ARGS=--check` only says which tables are out of date.
knowledge: conformance-setup
	PYTHON="$(PYTHON)" bash scripts/setup_vllm.sh
	$(PYTHON) scripts/knowledge.py "$(CACHE)" $(ARGS)

corpus: conformance-setup
	bash scripts/fetch_corpus.sh "$(TOKCHECK_CORPUS)"

fixtures: conformance-setup
	$(CONFORMANCE_PYTHON) -m fixtures.make_fixtures "$(CACHE)/llama.cpp" "$(CACHE)/transformers4/bin/python"

bench: conformance-setup
	for script in benchmarks/bench_*.py; do $(CONFORMANCE_PYTHON) $$script || exit; done

FUZZ_SECONDS ?= 120
FUZZ_FORMATS ?= gguf safetensors llama2c-tokenizer llama2c-model tiktoken modelfile log

fuzz: .venv/.test
	$(BIN)/python -m pip install -q atheris
	for format in $(FUZZ_FORMATS); do $(BIN)/python -m fuzz.fuzz_readers $$format -max_total_time=$(FUZZ_SECONDS) || exit; done

.venv/.test: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e '.[test]'
	touch $@

.venv/.lint: .venv/.test
	$(BIN)/python -m pip install -q -e '.[lint]'
	touch $@

.venv/.uv: .venv/.test
	$(BIN)/python -m pip install -q uv
	touch $@
