# Each target sets up the environment that it needs. Choose the interpreter with `make test PYTHON=python3.13`.
PYTHON ?= python3
TAG := $(shell "$(PYTHON)" -c "import sys; print('%d.%d' % sys.version_info[:2])")
BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
RUN := .venv-$(TAG)
DEV := .venv-$(TAG)-dev

.PHONY: demo test lint clean

demo: $(RUN)/installed
	$(RUN)/$(BIN)/tonguearray demo

test: $(DEV)/installed
	$(DEV)/$(BIN)/python -m pytest -n 2 --dist loadfile $(PYTEST_ARGS)

lint: $(DEV)/installed
	$(DEV)/$(BIN)/ruff check .
	$(DEV)/$(BIN)/ruff format --check .
	$(DEV)/$(BIN)/mypy
	$(DEV)/$(BIN)/lint-imports

clean:
	rm -rf .venv-*

$(DEV)/installed: EXTRAS := [dev]
$(RUN)/installed $(DEV)/installed: pyproject.toml
	@"$(PYTHON)" -c "import sys; sys.exit(sys.version_info < (3, 11) and 'Python 3.11 or later is needed: make PYTHON=python3.11')"
	"$(PYTHON)" -m venv $(@D)
	$(@D)/$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".$(EXTRAS)"
	touch $@
