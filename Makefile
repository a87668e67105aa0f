PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export MLFLOW_DISABLE_TELEMETRY := true

.PHONY: demo test lint ui serve benchmark install

demo: install  ## The 50-trial study on the synthetic cohort
	$(BIN)/raamil run --trials 50

test: $(VENV)/.test
	$(BIN)/python -m pytest -n logical --maxprocesses 4 --dist worksteal

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

ui: install
	MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false $(BIN)/mlflow ui --workers 1

serve: install  ## make serve STUDY=name
	. $(BIN)/activate && mlflow models serve -m "models:/raamil-$(or $(STUDY),demo)@champion" --env-manager local -p 5001

benchmark: $(VENV)/.benchmark  ## make benchmark DATA=folder; the demo cohort without it
	$(BIN)/python -m benchmarks.speed $(if $(DATA),--data "$(DATA)")

install: $(VENV)/.installed

$(VENV)/.installed $(VENV)/.test $(VENV)/.benchmark: $(VENV)/.%: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "raamil needs Python 3.11 or later: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -c constraints.txt -e ".$(filter-out [installed],[$*])"
	touch $@ $(VENV)/.installed
