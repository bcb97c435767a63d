# pool.hpp: its Check suite, its warnings in each compiler and standard, and its cost over the C API.

PACKAGES += clang

CPP_SUITE := $(BUILD)/tests/cpp/interface
CPP_OVERHEAD := $(BUILD)/tests/cpp/overhead
CPP_SUITES := $(CPP_SUITE) $(addprefix $(BUILD)/tests/cpp/,algorithms no_exceptions)
TEST_PROGRAMS += $(CPP_SUITES)

.PHONY: lint-cpp bench-cpp

$(BUILD)/tests/core/reductions: LINK_FLAGS += -Wl,--wrap=posix_memalign

$(call objects,tests/cpp/no_exceptions.cpp): FILE_FLAGS += -fno-exceptions -fno-rtti

$(CPP_SUITES): $(call objects,tests/support/main.c tests/support/expect.c)
$(CPP_SUITES): LINK_FLAGS += $(CHECK_LIBS)
$(CPP_SUITE): LINK_FLAGS += -Wl,--wrap=_Znwm,--wrap=_ZnwmRKSt9nothrow_t
$(CPP_SUITES) $(CPP_OVERHEAD): $(BUILD)/%: $(BUILD)/obj/%.cpp.o $(LIB)
	@mkdir -p $(@D)
	$(CXX) $(ALL_LDFLAGS) $(filter %.o,$^) $(LIB) $(LIB_LIBS) $(LINK_FLAGS) -o $@

lint-cpp: ## Compile all of pool.hpp with strict warnings, in g++ and clang++, as C++17 and C++20
	@set -e; for compiler in g++ clang++; do for standard in 17 20; do \
		$$compiler -std=c++$$standard -Iinclude -iquote tests -fsyntax-only -Wall -Wextra \
			-Wpedantic -Wshadow -Wconversion -Werror tests/cpp/interface.cpp; \
		echo 'void block() { lp::blocking_region(); }' | $$compiler -std=c++$$standard -Iinclude \
			-include pool/pool.hpp -fsyntax-only -x c++ - 2>&1 | grep -q 'warning: .*nodiscard' || \
			{ echo "$$compiler lets a blocking_region without a name pass" >&2; exit 1; }; done; done
	@set -e; for compiler in 'g++ -std=c++20' 'clang++ -std=c++17'; do \
		$$compiler -Iinclude -iquote tests -fsyntax-only -fno-rtti -Wall -Wextra -Wpedantic -Wshadow \
			-Wconversion -Werror tests/cpp/algorithms.cpp; done
	@clang++ -std=c++17 -Iinclude -fsyntax-only -fno-rtti -Werror -x c++ include/pool/io.hpp \
		include/pool/cuda.hpp

bench-cpp: $(CPP_OVERHEAD) ## Time pool.hpp against the C calls that it wraps
	$<
