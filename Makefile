# Needs only python3 (3.11 or newer) and make. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
PROTOC := $(BIN)/python -m grpc_tools.protoc -Iprotos

# Tests start many processes, and each would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test recipes lint protos pins

demo: .venv/.product
	$(BIN)/shortlist demo

test: .venv/.openmp
	LD_LIBRARY_PATH="$(CURDIR)/.venv/openmp$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}" \
		$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

recipes: .venv/.recipes

lint: .venv/.lint .venv/.extras
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

protos: .venv/.lint
	$(PROTOC) --python_out=src --pyi_out=src protos/shortlist/v1/*.proto
	$(PROTOC) --descriptor_set_out=src/shortlist/server/inference/inference.binpb \
		protos/inference/inference.proto

pins: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra kafka --extra otel --extra ray --extra text --extra valkey \
		--group test --group lint --group integration \
		--output-file constraints.txt pyproject.toml

# Debian's python3 comes without pip for virtual environments, so say which package has it.
$(BIN)/uv:
	$(PYTHON) -m venv .venv || { echo "On Debian or Ubuntu, install python3-venv."; exit 1; }
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --compile-bytecode --editable .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/.extras: .venv/.product
	$(INSTALL) --editable ".[kafka,otel,ray,text,valkey]"
	touch $@

# pip, unlike uv, follows the system's settings for where to get PyTorch, such as a CPU-only build.
.venv/.recipes: .venv/.product
	$(BIN)/pip install --quiet --constraint constraints.txt torch==2.13.0
	$(INSTALL) --group recipes
	touch $@

# LightGBM's wheel expects the system's OpenMP. A bare Linux has none, so lend it scikit-learn's.
.venv/.openmp: .venv/.test
	mkdir -p .venv/openmp
	$(BIN)/python -c "import lightgbm" 2>/dev/null || \
		find "$(CURDIR)/.venv/lib" -path "*/scikit_learn.libs/libgomp*" \
			-exec ln -sf {} .venv/openmp/libgomp.so.1 \;
	touch $@

# One of the dependency groups in pyproject.toml.
.venv/.%: .venv/.product
	$(INSTALL) --group $*
	touch $@
