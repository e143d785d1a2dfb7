PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest
BASE ?= HEAD
OLLAMA_ENV := .tools/ollama
LLAMA_ENV := .tools/llama
# Tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

SOURCES := $(sort $(shell find engine tool_runtime retrieval data _core -type f \
	-not -path '*/__pycache__/*' -not -name '*.so'))
# A strict editable install links each file, so the list of files is part of what is installed.
INSTALLED := $(VENV)/installed-$(firstword $(shell echo $(SOURCES) | cksum))

.PHONY: demo test test-ollama test-examples test-trl test-upstream test-install test-lowest lint bench bench-smoke bench-check dev clean

demo: $(INSTALLED)
	$(BIN)/vakra demo

test: dev
	$(PYTEST) -n auto --dist loadfile $(ARGS)

test-ollama: dev
	@command -v ollama >/dev/null || test -x $(OLLAMA_ENV)/bin/ollama || \
		micromamba create -y -q -p $(CURDIR)/$(OLLAMA_ENV) -c conda-forge 'ollama=0.24.0=cpu*' || \
		{ echo "Install Ollama, or micromamba so that it can be installed here."; exit 2; }
	@command -v llama-server >/dev/null || test -x $(LLAMA_ENV)/bin/llama-server || \
		micromamba create -y -q -p $(CURDIR)/$(LLAMA_ENV) -c conda-forge 'llama.cpp=9222=cpu*' || \
		{ echo "Install llama.cpp, or micromamba so that it can be installed here."; exit 2; }
	$(PIP) install gguf safetensors ml_dtypes
	PATH="$$PATH:$(CURDIR)/$(OLLAMA_ENV)/bin:$(CURDIR)/$(LLAMA_ENV)/bin" $(PYTEST) -m ollama $(ARGS)

test-examples: dev
	$(PYTEST) -m examples $(ARGS)

# In an environment of its own, since PyTorch is large and would change what the other tests import.
test-trl:
	$(MAKE) dev VENV=.tools/trl
	.tools/trl/bin/python -m pip --quiet install torch==2.13.0 -r examples/grpo/requirements.txt
	.tools/trl/bin/python -m pytest tests/trl -m trl $(ARGS)

test-upstream: dev
	@test -d "$(VAKRA_UPSTREAM)" || { echo "Set VAKRA_UPSTREAM to a copy of IBM/vakra."; exit 2; }
	VAKRA_UPSTREAM="$(VAKRA_UPSTREAM)" $(PYTEST) -m upstream $(ARGS)

test-install: dev
	$(PYTEST) -m install $(ARGS)

test-lowest:
	@mkdir -p .tools
	sed -n '/^dependencies/,/^dev =/p' pyproject.toml | grep -oE '[a-z0-9._-]+>=[0-9.]+' \
		| sed 's/>=/==/' > .tools/lowest.txt
	$(MAKE) test VENV=.tools/lowest INSTALL_FLAGS='--constraint .tools/lowest.txt'

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p vakra_engine
	$(BIN)/lint-imports

bench: dev
	$(PYTEST) bench $(ARGS)

bench-smoke: dev
	VAKRA_BENCH_SMOKE=1 $(PYTEST) bench --benchmark-disable $(ARGS)

bench-check: dev
	$(BIN)/python -m bench.check --base $(BASE) $(ARGS)

dev: $(INSTALLED) $(VENV)/dev-tools

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml setup.py $(filter %.pyx %.pxd %.h,$(SOURCES)) | $(BIN)/python
	$(PIP) install $(INSTALL_FLAGS) --editable . --config-settings editable_mode=strict
	@rm -f $(VENV)/installed-* && touch $@

$(VENV)/dev-tools: pyproject.toml | $(INSTALLED)
	$(PIP) install $(INSTALL_FLAGS) $$($(BIN)/python -c 'import tomllib; \
		extras = tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]; \
		print(*(line.replace(" ", "") for name in extras.keys() - {"torch"} for line in extras[name]))')
	@touch $@

clean:
	rm -rf $(VENV) build dist *.egg-info .tools
