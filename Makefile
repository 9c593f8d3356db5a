# LeRobot needs Python 3.12. Everything else runs on 3.10 and later, and LeRobot's tests are skipped there.
PYTHON ?= $(shell PYENV_VERSION=3.12 python3.12 -c 'import sys; print(sys.executable)' 2>/dev/null || echo python3)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python .venv --compile-bytecode --constraint constraints.txt --editable
LEROBOT = $(shell $(BIN)/python -c 'import sys; print(",lerobot,teacher" * (sys.version_info >= (3, 12)))')

# .venv has its own ROS, which must not meet a sourced one.
unexport PYTHONPATH LD_LIBRARY_PATH AMENT_PREFIX_PATH RMW_IMPLEMENTATION _ROS_WHEELS_BOOTSTRAP_COMPLETE
# Or each node would compile its imports at every start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test mutants lint bench pins

demo: .venv/.demo
	@$(BIN)/contract-gateway demo

test: .venv/.all
	$(BIN)/pytest test/core --cov safety_gate --cov-branch
	OMP_NUM_THREADS=1 $(BIN)/pytest --ignore test/core --numprocesses 2 --dist loadfile

mutants: .venv/.all
	rm -rf mutants
	$(BIN)/mutmut run
	$(BIN)/mutmut results

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.all
	@$(BIN)/python benchmarks/timing.py $(DATA)

bench-%: .venv/.all
	@$(BIN)/python benchmarks/$*.py $(DATA) $(if $(SEED),--seed $(SEED))

pins: $(BIN)/uv
	$(BIN)/uv pip compile --quiet setup.py --all-extras --python-version 3.12 --no-header --no-annotate -o constraints.txt
	sed -i "s/$$/ ; python_version == '3.12'/" constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.demo: setup.py constraints.txt | $(BIN)/uv
	$(INSTALL) '.[ros,sim]'
	@touch $@

.venv/.all: setup.py constraints.txt | $(BIN)/uv
	$(INSTALL) '.[ros,sim,arm,test,dev$(LEROBOT)]' --editable contract_gateway/lerobot_plugin/discovery
	$(BIN)/uv pip install --quiet --python .venv --no-deps openpi-client==0.1.2
	@touch $@ .venv/.demo
