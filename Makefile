# What the pinned packages have wheels for.
SUPPORTED := raamil needs Python 3.11 to 3.14, on Linux or on a Mac with Apple silicon. Choose one with: make PYTHON=python3.12
IS_SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))
PYTHON ?= $(firstword $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
  $$name -c '$(IS_SUPPORTED)' 2>/dev/null && echo $$name && break; done) python3)
VENV ?= .venv
BIN := $(VENV)/bin
export MLFLOW_DISABLE_TELEMETRY := true
# The UI's port, for make ui. macOS keeps 5000 for AirPlay.
PORT ?= $(or $(MLFLOW_PORT),$(if $(filter Darwin,$(shell uname)),5050,5000))

.PHONY: demo test test-quick lint lint-script ui serve benchmark install

demo: install  ## The 50-trial study on the synthetic cohort
	$(BIN)/raamil run --trials 50

test: $(VENV)/.test
	$(BIN)/python -m pytest -n logical --maxprocesses 4 --dist worksteal

test-quick: $(VENV)/.test  ## Without whole studies, servers, downloads and the real cohorts
	$(BIN)/python -m pytest -n logical --maxprocesses 4 --dist worksteal -m "not slow"

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

lint-script:  ## The review page's script; it needs Node.js
	npx --yes @biomejs/biome@2.6.12 ci --indent-style=space --line-width=120 search/reporting/templates/*.js

ui: install
	$(BIN)/raamil ui --port $(PORT)

serve: install  ## make serve STUDY=name
	. $(BIN)/activate && mlflow models serve -m "models:/raamil-$(or $(STUDY),demo)@champion" --env-manager local -p 5001

benchmark: $(VENV)/.benchmark  ## make benchmark DATA=folder; the demo cohort without it
	$(BIN)/python -m benchmarks.speed $(if $(DATA),--data "$(DATA)")

install: $(VENV)/.installed

# An environment is made anew if its Python is unsupported or gone, or if its first install never finished.
$(VENV)/.installed $(VENV)/.test $(VENV)/.benchmark: $(VENV)/.%: pyproject.toml constraints.txt
	@if test -e $(VENV)/.unfinished || ! $(BIN)/python -c '$(IS_SUPPORTED)' 2>/dev/null; then \
	  $(PYTHON) -c '$(IS_SUPPORTED)' || { echo "$(PYTHON) will not do. $(SUPPORTED)" >&2; exit 1; }; \
	  $(PYTHON) -m venv $$(test -e $(VENV)/pyvenv.cfg && echo --clear) $(VENV) && touch $(VENV)/.unfinished; \
	fi
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@echo "Installing into $(VENV)"
	@$(BIN)/pip install --only-binary :all: -c constraints.txt -e ".$(filter-out [installed],[$*])" || \
	  { echo "The install failed. If the network was down, run make again. $(SUPPORTED)" >&2; exit 1; }
	@rm -f $(VENV)/.unfinished
	@touch $@ $(VENV)/.installed
