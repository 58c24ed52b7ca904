# Each target makes its own virtual environment. ARGS goes to the command: make test ARGS="-k window".

PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)

EXTRAS_dev = [dev]
EXTRAS_bench = [bench,cluster]

.PHONY: demo test test-bounds lint bench

demo: .venv-demo/installed
	@scripts/with-postgres .venv-demo darm-pg demo $(ARGS)

test: .venv-dev/installed
	@scripts/with-postgres --for-tests .venv-dev pytest -n auto $(ARGS)

# The tests that reach kernels, with every index checked. A bad one aborts the process.
test-bounds: .venv-dev/installed
	@NUMBA_BOUNDSCHECK=1 scripts/with-postgres .venv-dev pytest -n auto \
		$(addprefix tests/,mining models reading results run queries suggesting hiding) $(ARGS)

lint: .venv-dev/installed
	.venv-dev/bin/ruff check
	.venv-dev/bin/ruff format --check
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

bench: .venv-bench/installed
	@scripts/with-postgres --for-tests .venv-bench python -m benchmarks $(ARGS)

.venv-%/installed: pyproject.toml
	$(if $(PYTHON),,$(error Python 3.11 or later was not found. Install it, or name it: make PYTHON=/path/to/python))
	@echo "Installing darm-pg$(EXTRAS_$*) and its Python dependencies into $(@D)" >&2
	@$(PYTHON) -m venv $(@D)
	@$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable '.$(EXTRAS_$*)'
	@touch $@
