PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin

.PHONY: setup neural demo test lint lock bench-setup java

setup: java .venv/.compiled

demo: setup
	$(BIN)/rankmill demo demo

neural: .venv/.neural

test: setup neural
	@sh scripts/ensure-test-tools.sh
	$(BIN)/pytest -q -n 2 --dist loadfile --durations=10

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-setup: setup neural
	$(UV) pip install --quiet --python .venv --constraint requirements.lock --group bench

lock: $(UV)
	$(UV) pip compile --quiet pyproject.toml --extra airflow --group dev --universal --python-version 3.11 \
		--generate-hashes --no-annotate --no-header --output-file requirements.lock

java:
	@sh scripts/ensure-java.sh

$(UV):
	sh scripts/install-uv.sh $(PYTHON) .tools

.venv/.installed: requirements.lock pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(UV) pip install --quiet --python .venv --no-deps --compile-bytecode --requirement requirements.lock
	$(UV) pip install --quiet --python .venv --no-deps --editable .
	@touch $@

# With pip, whose configuration can name a CPU build of PyTorch. The demo and serving need none of this.
.venv/.neural: .venv/.installed
	$(PYTHON) -m pip --python $(BIN)/python install --quiet torch==2.13.0 onnx==1.24.0
	@touch $@

# Numba compiles each kernel on first use and keeps it; a tiny run does that now.
.venv/.compiled: .venv/.installed | java
	@echo "Compiling kernels (once, about two minutes)"
	@$(BIN)/python -m compileall -q jobs
	@$(BIN)/python scripts/compile_kernels.py
	@touch $@
