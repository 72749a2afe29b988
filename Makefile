PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: run test test-slow stress bench lint protos check-protos

# IMAGES and PRESET are read from the environment by the shell, so that any name stays one word.
run: .venv/.run
	@exec $(BIN)/lookalike demo $${IMAGES:+"$$IMAGES"} $${PRESET:+"--preset=$$PRESET"} $(ARGS)

test: .venv/.test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

# Without PostgreSQL its tests are skipped, or fail if CI=true.
test-slow: .venv/.slow
	@scripts/install_postgres.sh >&2 || true
	$(BIN)/pytest -m slow $(ARGS)

stress: .venv/.test
	$(BIN)/pytest tests/stress -m stress --capture=no --verbose $(ARGS)

# Without PostgreSQL the benchmark goes on, and says that it was not measured.
bench: .venv/.bench
	@scripts/install_postgres.sh >&2 || true
	@$(BIN)/python -m benchmarks $(ARGS)

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

protos: .tools/protoc/.ready
	scripts/generate_protos.sh $(CURDIR)/.tools/protoc client

check-protos: .tools/protoc/.ready .tools/buf/.ready
	.tools/buf/node_modules/.bin/buf lint protos
	rm -rf .tools/generated && mkdir .tools/generated
	scripts/generate_protos.sh $(CURDIR)/.tools/protoc .tools/generated
	diff -r -x __pycache__ .tools/generated/lookalike/v1 client/lookalike/v1

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Lookalike needs Python 3.11 or newer. Name one with PYTHON=...")'
	$(PYTHON) -m venv .venv || (rm -rf .venv; exit 1)

.venv/.run: EXTRAS = heif
.venv/.test: EXTRAS = heif,test
.venv/.lint: EXTRAS = heif,test,lint,postgres
.venv/.slow: EXTRAS = heif,test,torch,dask,peers,browser,postgres
.venv/.bench: EXTRAS = bench
.venv/.bench .venv/.run .venv/.test .venv/.lint .venv/.slow: pyproject.toml | $(BIN)/python
	$(PIP) --editable '.[$(EXTRAS)]'
	@touch $@

# The generator's version becomes the oldest grpcio and protobuf that the SDK runs on.
.tools/protoc/.ready:
	$(PYTHON) -m venv .tools/protoc
	.tools/protoc/bin/python -m pip install --quiet grpcio-tools==1.66.2 mypy-protobuf==3.6.0 protobuf==5.29.6
	@touch $@

.tools/buf/.ready:
	npm install --silent --no-save --prefix .tools/buf @bufbuild/buf@1.76.0
	@touch $@
