# Each target sets up the environment that it needs. Choose the interpreter with `make test PYTHON=python3.13`.
PYTHON ?= python3
TAG := $(shell "$(PYTHON)" -c "import sys; print('%d.%d' % sys.version_info[:2])")
BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
RUN := .venv-$(TAG)
DEV := .venv-$(TAG)-dev
LOW := .venv-$(TAG)-lowest
# A small demo, the docstrings' examples, and what leans most on other libraries: formats, commands and TLS.
LOWEST_TESTS ?= tests/phantom/test_demo.py tests/test_examples.py tests/io tests/cli/test_main.py \
	tests/cluster/test_profiles.py

.PHONY: demo test lint lowest clean

demo: $(RUN)/installed
	$(RUN)/$(BIN)/tonguearray demo

test: $(DEV)/installed
	$(DEV)/$(BIN)/python -m pytest -n 2 --dist loadfile $(PYTEST_ARGS)

lint: $(DEV)/installed
	$(DEV)/$(BIN)/ruff check .
	$(DEV)/$(BIN)/ruff format --check .
	$(DEV)/$(BIN)/mypy
	$(DEV)/$(BIN)/lint-imports

lowest: $(LOW)/installed
	NUMBA_CACHE_DIR="$(CURDIR)/$(LOW)/numba" $(LOW)/$(BIN)/python -m pytest -q -p no:warnings -m "not realdata" $(LOWEST_TESTS)

clean:
	rm -rf .venv-*

$(DEV)/installed: EXTRAS := [dev]
$(RUN)/installed $(DEV)/installed: pyproject.toml
	@"$(PYTHON)" -c "import sys; sys.exit(sys.version_info < (3, 11) and 'Python 3.11 or later is needed: make PYTHON=python3.11')"
	"$(PYTHON)" -m venv $(@D)
	$(@D)/$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".$(EXTRAS)"
	$(@D)/$(BIN)/python -m compileall -q tonguearray
	touch $@

$(LOW)/installed: pyproject.toml | $(DEV)/installed
	rm -rf $(@D)
	"$(PYTHON)" -m venv --without-pip $(@D)
	$(DEV)/$(BIN)/uv pip install --quiet --python $(@D) --resolution lowest-direct --editable ".[all]" "pytest>=8" "hypothesis>=6.100"
	touch $@
