# `make run` and `make test` each set up what they need in .venv.
# `make run ARGS="--port 8001"` passes flags to `hotloop up`, and `make test ARGS=...` to pytest.

VENV := .venv
BIN := $(VENV)/bin
NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11; do \
	$$python $(NEW_ENOUGH) 2>/dev/null && echo $$python && break; done)
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check

# The tests start hundreds of Pythons, and each would compile every module that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-quick test-postgresql lint install install-dev

run: install
	@exec $(BIN)/hotloop up $(ARGS)

# Tests often wait for a process or a time-out, so one more runs at once than there are cores.
# Only nproc knows which cores a container may use, and macOS lacks it.
WORKERS = $$(($$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN) + 1))

test: $(VENV)/.dev-installed
	$(BIN)/python -m pytest --numprocesses=$(WORKERS) --maxprocesses=5 \
		--dist=loadgroup --no-loadscope-reorder $(ARGS)

# Quick tests of every package. They start no web server, browser or sandbox.
QUICK := $(addprefix tests/agent/test_,code_*.py replies.py rewriter.py apply.py) \
	$(addprefix tests/inference/,test_*.py catalog engines/drafting engines/test_s*.py) \
	$(addprefix tests/inference/,models/formats text/test_[c-l]*.py worker/test_serve.py) \
	$(addprefix tests/playground/,test_continuing.py test_reviewing.py accounts/test_keeping.py) \
	$(addprefix tests/playground/,telemetry/test_recording.py workspaces/test_files.py)

test-quick: $(VENV)/.dev-installed
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile $(QUICK) $(ARGS)

# The tests of what is stored and queried, on a PostgreSQL that they start.
test-postgresql: $(VENV)/.dev-installed
	HOTLOOP_TEST_DATABASE=postgresql $(BIN)/python -m pytest --numprocesses=0 \
		--ignore-glob='*/test_in_browser.py' --ignore-glob='*/test_execution.py' \
		$(addprefix tests/playground/,accounts telemetry workspaces test_runs.py)

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed

install-dev: $(VENV)/.dev-installed

# pip is the target, since a Python without ensurepip leaves an environment that has all but that.
$(BIN)/pip:
	@$(or $(PYTHON),false) $(NEW_ENOUGH) || { \
		echo "Hotloop needs Python 3.11 or newer. Install it, or name it: make PYTHON=..." >&2; \
		exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: requirements.txt pyproject.toml | $(BIN)/pip
	$(INSTALL) --requirement requirements.txt --editable .
	@touch $@

$(VENV)/.dev-installed: requirements-dev.txt $(VENV)/.installed
	$(INSTALL) --requirement requirements-dev.txt
	@touch $@
