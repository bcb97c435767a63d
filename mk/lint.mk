# Linters on all code, and strict type checks on all but the tests.

PACKAGES += clang clang-tidy shellcheck python3-venv

# Pinned, because each version of these lays code out or judges it a little differently.
LINT_TOOLS := $(BUILD)/lint-tools
LINT_TOOL_VERSIONS := clang-format==14.0.6 ruff==0.17.8 mypy==2.5.0

CODE = $(sort $(shell find include src tests fuzz bench examples packaging scripts .ci -type f \
	-not -path '*/corpus/*' -not -path '*/__pycache__/*'))
SCRIPTS = $(shell awk 'FNR == 1 && /^\#!.*sh$$/ { print FILENAME } { nextfile }' $(CODE))
TYPED_PYTHON = $(filter-out tests/%,$(filter %.py,$(CODE)))

# Sources whose headers come from a package that may be missing, as SOURCE:FILE_THAT_IT_NEEDS.
LINT_NEEDS = bench/libraries/taskflow.cpp:$(BENCH_PEERS)/taskflow/include \
	bench/libraries/nanothread.c:$(BENCH_DRJIT)/include \
	bench/libraries/pthreadpool.c:/usr/include/pthreadpool.h \
	tests/install/consumer/extension.c:$(PYTHON_INCLUDE)/Python.h \
	tests/adapters/embree.c:/usr/include/embree$(EMBREE_MAJOR) \
	$(addsuffix :/usr/include/OpenEXR,tests/adapters/openexr.cpp bench/openexr.cpp) \
	$(addsuffix :/usr/include/tiny_obj_loader.h,$(wildcard examples/mesh/*.cpp)) \
	examples/mpi/main.c:$(MPI_HEADER)
LINT_SKIPS = $(foreach need,$(LINT_NEEDS), \
	$(if $(wildcard $(lastword $(subst :, ,$(need)))),,$(firstword $(subst :, ,$(need)))))
LINT_SOURCES ?= $(filter-out $(LINT_SKIPS),$(filter %.c %.cpp,$(CODE)))

.PHONY: lint format lint-objects lint-layers

$(LINT_TOOLS)/installed: mk/lint.mk | $(filter setup,$(MAKECMDGOALS))
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check $(LINT_TOOL_VERSIONS)
	@touch $@

# scripts/lint-source stands in for the compiler, so each file is checked with the flags of its build.
lint: $(LINT_TOOLS)/installed | $(filter bench-setup,$(MAKECMDGOALS)) ## Run clang-format, clang-tidy, shellcheck, ruff, mypy and strict warnings
	@$(LINT_TOOLS)/bin/clang-format --dry-run --Werror $(filter %.c %.h %.cpp %.hpp %.cu,$(CODE))
	@shellcheck $(SCRIPTS)
	@$(LINT_TOOLS)/bin/ruff check --quiet --no-cache --line-length 100 $(filter %.py,$(CODE))
	@$(LINT_TOOLS)/bin/mypy --strict --no-error-summary --cache-dir $(BUILD)/lint/mypy $(TYPED_PYTHON)
	@$(if $(strip $(LINT_SKIPS)),echo 'Not linted until `make bench-setup ci-setup`: $(strip $(LINT_SKIPS))')
	@$(MAKE) -s BUILD=$(BUILD)/lint BENCH_PEERS=$(BENCH_PEERS) TESTING=1 CC=scripts/lint-source \
		CXX=scripts/lint-source lint-objects

ifneq ($(filter lint-objects,$(MAKECMDGOALS)),)
lint-objects: $(call objects,$(LINT_SOURCES))
$(call objects,bench/libraries/openmp.c): FILE_FLAGS += -fopenmp
endif

lint-layers: $(LIB) ## Check the direction of includes, and the cycles among the modules of src/
	@python3 -B scripts/check_layers.py src $(BUILD)/obj/src

format: $(LINT_TOOLS)/installed ## Lay out the C and C++ as `make lint` wants it
	@$(LINT_TOOLS)/bin/clang-format -i $(filter %.c %.h %.cpp %.hpp %.cu,$(CODE))
