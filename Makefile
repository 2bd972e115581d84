# Each target installs what it needs, into .venv/, .tools/ and node_modules/ only.
PYTHON ?= python3
# Most tests wait for a broker or a process, so two workers fit on a core.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(8, 2 * (os.cpu_count() or 1)))')

BIN := .venv/bin
LOWEST := .tools/lowest
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --constraint constraints.txt
PYTEST = -m pytest --numprocesses $(WORKERS) --dist loadgroup --no-loadscope-reorder $(ARGS)
NPM_PROJECTS := $(if $(shell command -v npm),$(wildcard contracts/package.json examples/node/package.json tests/package.json))
NODE_MODULES := $(NPM_PROJECTS:package.json=node_modules/.installed)

# The tests start hundreds of processes, and each would compile every library anew.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(CURDIR)/$(BIN):$(PATH):$(CURDIR)/.tools/bin:$(CURDIR)/.tools/rabbitmq/bin:$(CURDIR)/.tools/postgresql/bin

.PHONY: help run demo dashboard test test-lowest lint bench chaos sweep contracts pins environment node-modules servers

help:
	@awk -F ':.*## ' 'NF == 2 { printf "make %-12s %s\n", $$1, $$2 }' Makefile

run: .venv/.run ## Start a RabbitMQ and the clock, and show the ticks
	@exec $(BIN)/python -m scripts.run

demo: .venv/.run ## Fast-forward a five-day policy, and catch a double charge in a rehearsal
	@$(BIN)/python examples/five_days.py
	@echo
	@$(BIN)/python examples/double_charge.py

dashboard: .venv/.run ## Open the dashboard on an example with a fake year behind it
	@exec $(BIN)/python -m scripts.dashboard $(ARGS)

test: environment node-modules servers ## Run the tests; ARGS="-k lease" goes to pytest
	$(BIN)/python -m scripts.with_broker $(BIN)/python $(PYTEST)

test-lowest: $(LOWEST)/.installed node-modules servers ## Run them on the lowest versions that pyproject.toml allows
	PATH="$(CURDIR)/$(LOWEST)/bin:$$PATH" $(LOWEST)/bin/python -m scripts.with_broker $(LOWEST)/bin/python $(PYTEST)

lint: environment ## Check style, types, imports, the Dockerfile and compose.yaml
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint Dockerfile
	@if command -v docker-compose >/dev/null; then set -x; docker-compose --profile examples --profile staging config --quiet; \
	elif docker compose version >/dev/null 2>&1; then set -x; docker compose --profile examples --profile staging config --quiet; \
	else echo "compose.yaml was not checked: that needs Docker Compose"; test -z "$$CI"; fi

bench: .venv/.bench servers ## Run the benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

chaos: environment node-modules servers ## Run the long tests; then kill and freeze processes and servers, and check every tick
	$(BIN)/python -m scripts.with_broker $(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadgroup -m long
	$(BIN)/python -m tests.chaos $(ARGS)

sweep: environment ## Check recurrences around the clock changes of every zone, and on ten times the random cases
	HASPASSED_FULL_SWEEP=1 $(BIN)/python -m pytest --timeout 0 tests/recurrence $(ARGS)

contracts: .venv/.run ## Write contracts/schemas and contracts/samples from the models
	$(BIN)/python -m scripts.contracts

pins: .venv/.pins ## Move constraints.txt to the newest versions
	$(BIN)/uv pip compile pyproject.toml --quiet --upgrade --universal --python-version 3.11 --all-extras \
		--group dev --group bench --group pins --no-annotate --custom-compile-command "make pins" -o constraints.txt

environment: .venv/.dev

node-modules: $(NODE_MODULES)

servers: environment
	@$(BIN)/python -m scripts.servers

.venv/.pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("haspassed needs Python 3.11 or later: name one, as in make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --upgrade pip
	@touch $@

.venv/.run: .venv/.pip pyproject.toml constraints.txt
	$(INSTALL) --editable '.[docker]'
	@touch $@

.venv/.dev: .venv/.pip pyproject.toml constraints.txt
	$(INSTALL) --editable '.[django,docker,patch-time,postgres]' --group dev
	@touch .venv/.run $@

.venv/.bench: .venv/.dev
	$(INSTALL) --group bench
	@touch $@

.venv/.pins: .venv/.pip constraints.txt
	$(INSTALL) --group pins
	@touch $@

$(LOWEST)/.installed: .venv/.pins pyproject.toml
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct \
		--requirements pyproject.toml --all-extras --group dev --editable .
	@touch $@

%/node_modules/.installed: %/package.json
	cd $* && npm install --no-package-lock --ignore-scripts --no-audit --no-fund --loglevel=error
	@mkdir -p $(@D) && touch $@
