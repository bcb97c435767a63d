# Builds libpool. Each file in mk/ adds the targets of one area; `make help` lists them.

BUILD ?= build
CFLAGS ?= -O2 -g
CXXFLAGS ?= -O2 -g
HWLOC ?= 1
SANITIZE ?=
TESTING ?=

comma := ,
WARNINGS := -Wall -Wextra
ifneq ($(SANITIZE),)
SANITIZE_FLAGS := -fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer
endif
ALL_CPPFLAGS = -Iinclude -iquote src -D_GNU_SOURCE -DLP_HWLOC=$(HWLOC) \
	$(if $(filter 1,$(TESTING)),-DLP_TESTING) $(CPPFLAGS)
COMMON_FLAGS = -pthread -fPIC -fvisibility=hidden $(WARNINGS) $(SANITIZE_FLAGS)
ALL_CFLAGS = -std=c11 $(COMMON_FLAGS) $(CFLAGS)
ALL_CXXFLAGS = -std=c++17 $(COMMON_FLAGS) $(CXXFLAGS)
ALL_LDFLAGS = -pthread $(SANITIZE_FLAGS) $(LDFLAGS)

LIB := $(BUILD)/libpool.a
LIB_SOURCES := $(sort $(shell find src -name '*.c'))
LIB_LIBS := $(if $(filter 1,$(HWLOC)),-lhwloc) -ldl
# jemalloc replaces malloc, and so do the sanitizers.
JEMALLOC_LIBS := $(if $(SANITIZE),,-Wl$(comma)--no-as-needed -ljemalloc -Wl$(comma)--as-needed)

# $(call objects,SOURCES)
objects = $(patsubst %,$(BUILD)/obj/%.o,$(1))

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:
MAKEFLAGS += --no-print-directory

# What the files in mk/ add to.
PACKAGES := build-essential pkg-config libhwloc-dev
CI_PACKAGES :=
TEST_PROGRAMS :=
TEST_TARGETS :=

include $(sort $(wildcard mk/*.mk))

.PHONY: all test setup help clean FORCE

all: $(LIB) $(SHARED_LIB) $(NANOTHREADS) $(LAUNCHER) ## Build the libraries, drop-ins and launcher (variables: CC, CFLAGS, BUILD, HWLOC=0, SANITIZE=thread)

# libatomic may emulate an atomic with a lock, which tears it for readers that take none.
$(LIB): $(call objects,$(LIB_SOURCES))
	@rm -f $@
	$(AR) rcs $@ $^
	@if nm -u $@ | grep ' __atomic_'; then echo "$@ must not import from libatomic" >&2; exit 1; fi

$(BUILD)/obj/%.c.o: %.c $(BUILD)/flags
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) $(FILE_FLAGS) -MMD -MP -c $< -o $@

$(BUILD)/obj/%.cpp.o: %.cpp $(BUILD)/flags
	@mkdir -p $(@D)
	$(CXX) $(ALL_CPPFLAGS) $(ALL_CXXFLAGS) $(FILE_FLAGS) -MMD -MP -c $< -o $@

# Changes when the compiler or its flags do, so that one folder never mixes two builds. Everything
# is compiled after it, so this is also where `make -j setup demo` waits for the packages.
BUILD_FLAGS := $(subst ','\'',$(CC) $(CXX) $(ALL_CPPFLAGS) $(ALL_CFLAGS) $(ALL_CXXFLAGS) $(LDFLAGS))
$(BUILD)/flags: FORCE | $(filter setup,$(MAKECMDGOALS))
	@mkdir -p $(@D)
	@echo '$(BUILD_FLAGS)' | cmp -s - $@ || echo '$(BUILD_FLAGS)' > $@

# The programs run one at a time, because several of them measure idle CPU time or memory.
test: $(TEST_PROGRAMS) $(TEST_TARGETS) ## Build and run the Check suites (ONLY=word picks some)
	@scripts/run-suites $(if $(ONLY),$(foreach p,$(TEST_PROGRAMS),$(if $(findstring $(ONLY),$(p)),$(p))),$(TEST_PROGRAMS))

setup: ## Install the Debian or Ubuntu packages that are missing
	@scripts/install-packages $(sort $(PACKAGES))

help: ## List these targets
	@grep -hE '^[a-z-]+:.*## ' Makefile mk/*.mk | sed -E 's/:.*## /\t/' | sort | expand -t 21

clean: ## Remove the build folder
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
