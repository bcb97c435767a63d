# The adapters for Embree and OpenEXR (docs/adapters.md), against the real libraries: the system's,
# and newer ones from conda-forge. They are no part of `make test`, which needs neither.

CI_PACKAGES += libembree-dev libopenexr-dev

ADAPTERS := $(BUILD)/tests/adapters
NEWER := $(abspath $(BUILD)/newer-libraries)
OPENEXR_FLAGS = $(patsubst -I%,-isystem %,$(shell pkg-config --silence-errors --cflags-only-I OpenEXR))
# Debian 12 has Embree 3, and Debian 13 has 4.
EMBREE_MAJOR = $(if $(wildcard /usr/include/embree3),3,4)

.PHONY: test-adapters test-newer-adapters bench-exr

test-adapters: $(ADAPTERS)/embree $(ADAPTERS)/openexr ## Test the adapters with the system's Embree and OpenEXR
	@scripts/run-suites $^

test-newer-adapters: | $(filter test-adapters,$(MAKECMDGOALS)) ## Test the adapters with Embree 4 and OpenEXR 3.4 from conda-forge
	@tests/adapters/fetch-newer $(NEWER)
	@if test -e $(NEWER)/installed; then $(MAKE) $(NEWER_SUITES) && scripts/run-suites $(NEWER_SUITES); fi

$(call objects,tests/adapters/embree.c): FILE_FLAGS += -DEMBREE_MAJOR=$(EMBREE_MAJOR)
$(call objects,tests/adapters/openexr.cpp): FILE_FLAGS += $(OPENEXR_FLAGS) -O0
$(ADAPTERS)/embree: $(call objects,tests/adapters/embree.c)
$(ADAPTERS)/embree: LINK_FLAGS += -lembree$(EMBREE_MAJOR)
$(ADAPTERS)/openexr: $(call objects,tests/adapters/openexr.cpp)
$(ADAPTERS)/openexr: LINK_FLAGS += $(shell pkg-config --libs OpenEXR)

NEWER_SUITES := $(ADAPTERS)/newer/embree $(ADAPTERS)/newer/openexr
$(NEWER_SUITES): %: %.o
$(NEWER_SUITES): LINK_FLAGS += -L$(NEWER)/lib -Wl,-rpath,$(NEWER)/lib
$(ADAPTERS)/newer/embree: LINK_FLAGS += -lembree4
$(ADAPTERS)/newer/openexr: LINK_FLAGS += -lOpenEXR -lIlmThread -lIex -lImath

NEWER_FLAGS = -iquote tests $(addprefix -isystem $(NEWER)/include,/ /OpenEXR /Imath) -O0 -c $< -o $@
$(ADAPTERS)/newer/embree.o: tests/adapters/embree.c $(wildcard include/pool/*) $(NEWER)/installed
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -DEMBREE_MAJOR=4 $(NEWER_FLAGS)

$(ADAPTERS)/newer/openexr.o: tests/adapters/openexr.cpp $(wildcard include/pool/*) $(NEWER)/installed
	@mkdir -p $(@D)
	$(CXX) $(ALL_CPPFLAGS) $(ALL_CXXFLAGS) $(NEWER_FLAGS)

$(ADAPTERS)/embree $(ADAPTERS)/openexr $(NEWER_SUITES): $(call objects,tests/support/main.c) \
		$(BUILD)/tests/libsupport.a $(LIB)
	@mkdir -p $(@D)
	$(CXX) $(ALL_LDFLAGS) $(filter %.o,$^) $(CHECK_SUPPORT) $(LIB) $(LIB_LIBS) $(CHECK_LIBS) \
		$(LINK_FLAGS) -o $@

EXR_THREADS ?= 2 64

$(call objects,bench/openexr.cpp): FILE_FLAGS += $(OPENEXR_FLAGS)
$(BUILD)/bench/openexr: $(call objects,bench/openexr.cpp) $(LIB)
	@mkdir -p $(@D)
	$(CXX) $(ALL_LDFLAGS) $^ $(LIB_LIBS) $$(pkg-config --libs OpenEXR) -o $@

bench-exr: $(BUILD)/bench/openexr ## Measure the time and memory of saving a 192 MiB EXR image (EXR_THREADS="2 64")
	@$< $(BUILD)/bench/large.exr $(EXR_THREADS)
