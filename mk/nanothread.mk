# The drop-in libnanothread.so, its Check suites, and Mitsuba on top of it. Each ABI generation is a
# folder in src/nanothread/ with an abi.cpp and an exports.map; the other sources serve them all.

# Dr.Jit 1.5 cannot compile Mitsuba's kernels with LLVM 15, so the unversioned packages will not do.
PACKAGES += python3-venv libllvm19
PYTHON ?= python3

NANOTHREAD := $(BUILD)/nanothread/1.4/libnanothread.so
NANOTHREAD_COMMON := $(call objects,$(wildcard src/nanothread/*.cpp))

.PHONY: nanothread test-mitsuba

nanothread: $(NANOTHREAD) ## Build build/nanothread/1.4/libnanothread.so, for Dr.Jit 1.4 and 1.5

# Clang leaves a sanitizer's runtime to the program, so only a plain build can resolve every symbol.
$(BUILD)/nanothread/%/libnanothread.so: $(BUILD)/obj/src/nanothread/%/abi.cpp.o \
		src/nanothread/%/exports.map $(NANOTHREAD_COMMON) $(LIB)
	@mkdir -p $(@D)
	$(CXX) -shared $(ALL_LDFLAGS) -Wl,-soname,$(@F) -Wl,--version-script,$(filter %.map,$^) \
		-Wl,-Bsymbolic-functions $(if $(SANITIZE),,-Wl$(comma)-z$(comma)defs) \
		$(filter %.o,$^) $(LIB) $(LIB_LIBS) -o $@

# ---- Check suites ----

NANOTHREAD_SUPPORT := $(call objects,tests/support/main.c tests/nanothread/support/client.c)
NANOTHREAD_C_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/nanothread/*.c))
NANOTHREAD_EXCEPTIONS := $(BUILD)/tests/nanothread/exceptions
NANOTHREAD_REFUSALS := $(BUILD)/tests/nanothread/refusals
NANOTHREAD_TESTS := $(NANOTHREAD_C_TESTS) $(NANOTHREAD_EXCEPTIONS) $(NANOTHREAD_REFUSALS)
TEST_PROGRAMS += $(NANOTHREAD_TESTS)

$(NANOTHREAD_C_TESTS): %: $(NANOTHREAD)
$(NANOTHREAD_C_TESTS): $(BUILD)/%: $(BUILD)/obj/%.c.o
$(NANOTHREAD_EXCEPTIONS): $(call objects,tests/nanothread/exceptions.cpp) $(NANOTHREAD)

# This one has the library's objects built in, so that the linker can make libpool refuse them.
$(NANOTHREAD_REFUSALS): $(call objects,tests/nanothread/refusals.cpp src/nanothread/1.4/abi.cpp) \
	$(NANOTHREAD_COMMON) $(LIB)
$(NANOTHREAD_REFUSALS): LINK_FLAGS += $(LIB_LIBS) $(addprefix -Wl$(comma)--wrap=,lp__thread_start \
	lp_pool_create_sized lp_submit_sized lp_submit_for_sized)

$(NANOTHREAD_TESTS): $(NANOTHREAD_SUPPORT)
	@mkdir -p $(@D)
	$(CXX) $(ALL_LDFLAGS) $(filter %.o,$^) $(filter %.a %.so,$^) $(CHECK_LIBS) $(LINK_FLAGS) \
		-Wl,-rpath,'$$ORIGIN/../../nanothread/1.4' -o $@

# ---- Mitsuba ----

MITSUBA_VENV := $(BUILD)/mitsuba/venv

$(MITSUBA_VENV)/installed: | $(filter setup,$(MAKECMDGOALS))
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-compile mitsuba numpy
	@touch $@

test-mitsuba: $(NANOTHREAD) $(MITSUBA_VENV)/installed ## Render with Mitsuba from PyPI on the drop-in and on stock nanothread, and compare
	$(MITSUBA_VENV)/bin/python tests/mitsuba/compare.py $(NANOTHREAD) $(BUILD)/mitsuba
