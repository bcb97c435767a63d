# The drop-in libnanothread.so of each ABI generation, the launcher that picks one, their tests, and
# Mitsuba on top of them.

# Dr.Jit 1.5 cannot compile Mitsuba's kernels with LLVM 15, so the unversioned packages will not do.
# Only the Mitsuba targets need it, and older releases lack it.
PACKAGES += python3-venv libllvm19?
PYTHON ?= python3

GENERATIONS := 0.4 1.0 1.2 1.4
NANOTHREADS := $(GENERATIONS:%=$(BUILD)/nanothread/%/libnanothread.so)
NANOTHREAD := $(lastword $(NANOTHREADS))
LAUNCHER := $(BUILD)/bin/with-libpool
# With these beside the drop-ins, $(BUILD)/nanothread is the Python package `libpool`.
PYTHON_PACKAGE := $(patsubst src/python/libpool/%,$(BUILD)/nanothread/%, \
	$(sort $(shell find src/python/libpool -name '*.py')))
NANOTHREAD_COMMON := $(call objects,$(filter-out %/generation.cpp,$(wildcard src/nanothread/*.cpp)))

# What differs between generations is built in $(BY_GENERATION)/GENERATION/.
BY_GENERATION := $(BUILD)/obj/generations
GENERATION_FLAG = -DLP_GENERATION=$(subst .,,$*)

.PHONY: nanothread test-launcher test-mitsuba provoke-mitsuba bench-mitsuba

nanothread: $(NANOTHREADS) $(PYTHON_PACKAGE) $(LAUNCHER) ## Build the nanothread drop-ins and their launcher, build/bin/with-libpool

$(GENERATIONS:%=$(BY_GENERATION)/%/generation.o): $(BY_GENERATION)/%/generation.o: \
		src/nanothread/generation.cpp $(BUILD)/flags
	@mkdir -p $(@D)
	$(CXX) $(ALL_CPPFLAGS) $(ALL_CXXFLAGS) $(GENERATION_FLAG) -MMD -MP -c $< -o $@

$(BY_GENERATION)/%/exports.map: src/nanothread/exports.map
	@mkdir -p $(@D)
	$(CC) -E -P -x c $(GENERATION_FLAG) $< -o $@

# Clang leaves a sanitizer's runtime to the program, so only a plain build can resolve every symbol.
$(NANOTHREADS): $(BUILD)/nanothread/%/libnanothread.so: $(BY_GENERATION)/%/generation.o \
		$(BY_GENERATION)/%/exports.map $(NANOTHREAD_COMMON) $(LIB)
	@mkdir -p $(@D)
	$(CXX) -shared $(ALL_LDFLAGS) -Wl,-soname,$(@F) -Wl,--version-script,$(filter %.map,$^) \
		-Wl,-Bsymbolic-functions $(if $(SANITIZE),,-Wl$(comma)-z$(comma)defs) \
		$(filter %.o,$^) $(LIB) $(LIB_LIBS) -o $@

$(LAUNCHER): src/nanothread/with-libpool | $(PYTHON_PACKAGE)
	install -D -m 755 $< $@

$(PYTHON_PACKAGE): $(BUILD)/nanothread/%: src/python/libpool/%
	install -D -m 644 $< $@

# ---- Check suites ----

NANOTHREAD_SUPPORT := $(call objects,tests/support/main.c tests/nanothread/support/client.c)
NANOTHREAD_C_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/nanothread/*.c))
NANOTHREAD_EXCEPTIONS := $(BUILD)/tests/nanothread/exceptions
NANOTHREAD_REFUSALS := $(BUILD)/tests/nanothread/refusals
NANOTHREAD_TESTS := $(NANOTHREAD_C_TESTS) $(NANOTHREAD_EXCEPTIONS) $(NANOTHREAD_REFUSALS)
TEST_PROGRAMS += $(NANOTHREAD_TESTS)

$(NANOTHREAD_C_TESTS): %: $(NANOTHREAD)
$(NANOTHREAD_C_TESTS): $(BUILD)/%: $(BUILD)/obj/%.c.o
$(BUILD)/tests/nanothread/generations: | $(NANOTHREADS)
$(BUILD)/tests/nanothread/generations: LINK_FLAGS += -ldl
$(NANOTHREAD_EXCEPTIONS): $(call objects,tests/nanothread/exceptions.cpp) $(NANOTHREAD)

# This one has the library's objects built in, so that the linker can make libpool refuse them.
$(NANOTHREAD_REFUSALS): $(call objects,tests/nanothread/refusals.cpp) \
	$(BY_GENERATION)/1.4/generation.o $(NANOTHREAD_COMMON) $(LIB)
$(NANOTHREAD_REFUSALS): LINK_FLAGS += $(LIB_LIBS) $(addprefix -Wl$(comma)--wrap=,lp__thread_start \
	lp__thread_start_elsewhere \
	lp_pool_create_sized lp_submit_sized lp_submit_for_sized)

$(NANOTHREAD_TESTS): $(NANOTHREAD_SUPPORT)
	@mkdir -p $(@D)
	$(CXX) $(ALL_LDFLAGS) $(filter %.o,$^) $(filter %.a %.so,$^) $(CHECK_LIBS) $(LINK_FLAGS) \
		-Wl,-rpath,'$$ORIGIN/../../nanothread/1.4' -o $@

# Python cannot load a library that needs a sanitizer's runtime.
TEST_TARGETS += $(if $(SANITIZE)$(ONLY),,test-launcher)

test-launcher: nanothread
	$(PYTHON) -B tests/nanothread/launcher.py $(BUILD)
	$(PYTHON) -B tests/nanothread/hook.py $(BUILD)

# ---- Mitsuba ----

# Each version of the wheel has a virtual environment, $(BUILD)/mitsuba/VERSION. The downloads stay
# in its wheels/, for the tests of our own wheel.
MITSUBA_VERSION ?= current
MITSUBA := $(BUILD)/mitsuba/$(MITSUBA_VERSION)
# The crash was reported in this one.
MITSUBA_REPORTED := $(BUILD)/mitsuba/$(patsubst current,3.3.0,$(MITSUBA_VERSION))

$(BUILD)/mitsuba/%/installed: | $(filter setup,$(MAKECMDGOALS))
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip download --quiet --disable-pip-version-check --dest $(@D)/wheels \
		mitsuba$(addprefix ==,$(filter-out current,$*)) 'numpy$(if $(filter 3.2.% 3.3.% 3.4.% 3.5.%,$*),<2)'
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-compile --no-index $(@D)/wheels/*.whl
	@touch $@

$(BUILD)/mitsuba/pauses.so: $(call objects,tests/mitsuba/pauses.c)
	@mkdir -p $(@D)
	$(CC) -shared $(ALL_LDFLAGS) $^ -lrt -o $@

test-mitsuba: nanothread $(MITSUBA)/installed ## Render with Mitsuba from PyPI on the drop-in and on stock nanothread, and compare (MITSUBA_VERSION=3.3.0)
	$(MITSUBA)/bin/python -B tests/mitsuba/compare.py $(LAUNCHER) $(MITSUBA)/images
	$(MITSUBA)/bin/python -B tests/mitsuba/hangs.py $(LAUNCHER)

provoke-mitsuba: nanothread $(BUILD)/mitsuba/pauses.so $(MITSUBA_REPORTED)/installed ## Provoke nanothread's abort in Mitsuba 3.3.0, and try the same on the drop-in
	$(MITSUBA_REPORTED)/bin/python -B tests/mitsuba/provoke.py $(LAUNCHER) $(BUILD)/mitsuba/pauses.so $(MITSUBA_ARGS)

# Sionna RT asks for one version of Mitsuba, so pip takes the newest that suits this one.
$(MITSUBA)/sionna: $(MITSUBA)/installed
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-compile sionna-rt $(@D)/wheels/mitsuba-*.whl
	@touch $@

bench-mitsuba: nanothread $(MITSUBA)/sionna ## Time Mitsuba, Dr.Jit and Sionna RT with and without the drop-in
	$(MITSUBA)/bin/python -B tests/mitsuba/timing.py $(LAUNCHER) $(MITSUBA_ARGS)
