# Each target first installs the versions pinned in constraints.txt into .venv.
PYTHON ?= python$(shell cat .python-version)
TEST_WORKERS ?= 2
BIN := .venv/bin
INSTALLED := .venv/.installed

# pip compiles pyBigWig, with the compiler and flags that this Python was built with.
get_python_config = $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_config_var("$(1)"))')
COMPILER = $${CC:-$(call get_python_config,CC)} $(call get_python_config,CFLAGS) $$CFLAGS $$CPPFLAGS \
	-I$(call get_python_config,INCLUDEPY)
# This expands to the packages $(2) if the header $(1) does not compile.
check_header = $(shell $(COMPILER) -fsyntax-only -include $(1) -x c /dev/null 2>/dev/null || echo $(2))
MISSING_PACKAGES = $(strip $(or $(call check_header,stdio.h,gcc libc6-dev zlib1g-dev), \
	$(call check_header,zlib.h,zlib1g-dev) $(call check_header,Python.h,$(notdir $(PYTHON))-dev)))
require_python = $(if $(shell command -v $(PYTHON)),,$(error $(PYTHON) is not installed))
require_packages = $(if $(1),$(error Building pyBigWig needs system packages; on Debian or Ubuntu, \
	run: apt-get install $(1)))

.PHONY: install demo test test-fast lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt .python-version
	$(require_python)$(call require_packages,$(MISSING_PACKAGES))
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

demo: install
	$(BIN)/tfscale demo

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest --numprocesses $(TEST_WORKERS)

test-fast: install
	$(BIN)/pytest --numprocesses $(TEST_WORKERS) -m "not ray and not slow"
