PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
INPUTS := $(if $(PAGES),--pages "$(PAGES)") $(if $(MODEL),--model "$(MODEL)")
BENCH := -m benchmarks.speed $(INPUTS)

# Without cached bytecode, every start of torch and Beam takes twenty seconds.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-install test-flink test-slurm lint bench bench-all gpu constraints

demo: .venv/installed
	$(BIN)/python -m pipelines.curate --runner=DirectRunner

test: .venv/installed-dev
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile

test-install: .venv/installed-dev
	$(BIN)/pytest -q -m installed tests/test_installed.py

test-flink: .venv/installed-dev
	$(BIN)/pytest -q -m cluster tests/cluster/test_flink.py

test-slurm: .venv/installed-dev
	$(BIN)/pytest -q -m cluster tests/cluster/test_slurm.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-dev .venv/peers/nncf
	PYTHONPATH=.venv/peers $(BIN)/python $(BENCH)

bench-all: .venv/installed-dev .venv/peers/nncf
	PYTHONPATH=.venv/peers $(BIN)/python -m benchmarks.everything $(INPUTS) \
		$(if $(WARC),--warc "$(WARC)") $(if $(PEER),--peer "$(PEER)") $(if $(ONLY),--only "$(ONLY)")

# Apart from the product, and without their telemetry.
.venv/peers/nncf: | $(BIN)/uv
	$(INSTALL) --no-deps --target .venv/peers openvino==2026.5.1 nncf==3.4.0 pydot==4.0.1 \
		tabulate==0.10.0

# Installs nothing: it needs only torch with its Triton, transformers and pyarrow in $(PYTHON).
gpu:
	$(PYTHON) -m unittest -v tests.models.inference.test_devices tests.models.inference.backends.kernel_cases
	$(PYTHON) $(BENCH) --device cuda

constraints: .venv/installed-dev
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --extra dev pyproject.toml \
		--output-file constraints.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("edusieve needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/installed
