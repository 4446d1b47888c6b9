BIN := .venv/bin
# The newest of the oldest supported series. The main one is pinned in setup.cfg.
OLDER_GALAXY := 26.0.2
# More workers than a small machine has cores, since most tests spend their time waiting for Slurm.
PARALLEL := --numprocesses=6 --dist=loadgroup --no-loadscope-reorder
# Without bytecode, each of the hundreds of programs that the tests start would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help setup system-packages demo test test-older-galaxy test-upgrade test-quick faults simulate bench lint

help:
	@echo "make demo        run jobs through a private Galaxy and Slurm, and show what they cost"
	@echo "make test        run every test, on real Galaxy, Slurm and PostgreSQL"
	@echo "make test-quick  run the tests that need no service"
	@echo "make test-older-galaxy  run the tests of waiting and charging on Galaxy $(OLDER_GALAXY)"
	@echo "make test-upgrade  upgrade a portal from 0.1.0 while it has jobs, on SQLite and PostgreSQL"
	@echo "make faults      crash things under load, then check the books; SEED=2, PARTS=\"dispatchers galaxy hosts collection\""
	@echo "make simulate    the same with a simulated scheduler and clock; SEED=2, ATTEMPTS=5000, or WORLD=1000017 to replay"
	@echo "make bench       measure the speed targets; NAMES=\"bank monitor\" chooses some"
	@echo "make lint        ruff, mypy and the import contract"
	@echo "make setup       only install what is missing, as the others do first"

setup: system-packages .venv/installed

system-packages:
	@scripts/install-packages services

# After the system packages when both are wanted, so that two runs of apt never meet.
.NOTPARALLEL:

.venv/installed: setup.cfg scripts/install-venv
	@scripts/install-venv .venv
	@touch $@

.venv-older/installed: setup.cfg scripts/install-venv Makefile
	@scripts/install-venv .venv-older $(OLDER_GALAXY)
	@touch $@

demo: setup
	@$(BIN)/python -m galaxy_bursar.sandbox.demo

test: setup
	@# libatomic1 is for Playwright's Node.js.
	@scripts/install-packages chromium-headless-shell libatomic1 libnss-wrapper slapd glue-schema openssh-client openssh-server rsync rabbitmq-server pgbouncer
	BURSAR_REQUIRE_SERVICES=1 $(BIN)/pytest $(PARALLEL) $(PYTEST_ARGS)

test-older-galaxy: system-packages .venv-older/installed
	BURSAR_REQUIRE_SERVICES=1 .venv-older/bin/pytest $(or $(PYTEST_ARGS),tests/galaxy_runner/runner/test_after_waiting.py)

test-upgrade: setup
	$(BIN)/python -m tests.upgrade

test-quick: .venv/installed
	$(BIN)/pytest -m "not service" $(PYTEST_ARGS)

faults: setup
	@scripts/install-packages pgbouncer iproute2 procps
	$(BIN)/python -m tests.faults $(if $(SEED),--seed=$(SEED)) $(PARTS)

simulate: .venv/installed
	$(BIN)/python -m tests.simulator $(if $(SEED),--seed=$(SEED)) $(if $(ATTEMPTS),--attempts=$(ATTEMPTS)) \
		$(if $(WORLD),--world $(WORLD)) $(if $(TRACE),--trace)

bench: setup
	$(BIN)/python -m benchmarks $(NAMES)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
