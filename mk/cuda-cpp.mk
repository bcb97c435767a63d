# The suite of cuda.hpp. One program holds its tests with and without exceptions.
include mk/cudasim.mk

CUDA_CPP_SUITE := $(BUILD)/tests/cpp/cuda/interface

ifdef HAVE_CUDA
TEST_PROGRAMS += $(CUDA_CPP_SUITE)
endif

$(BUILD)/obj/tests/cpp/cuda/%: FILE_FLAGS += $(CUDA_FLAGS)
$(call objects,tests/cpp/cuda/no_exceptions.cpp): FILE_FLAGS += -fno-exceptions

# Only compiled without RTTI: UBSan cannot check a std::shared_ptr that such a file shares with others.
.PHONY: lint-cuda-cpp
lint-cpp: $(if $(HAVE_CUDA),lint-cuda-cpp)
lint-cuda-cpp:
	@$(CXX) $(ALL_CPPFLAGS) -iquote tests $(CUDA_FLAGS) -std=c++17 -fsyntax-only -fno-exceptions -fno-rtti \
		tests/cpp/cuda/no_exceptions.cpp

$(CUDA_CPP_SUITE): $(call objects,$(wildcard tests/cpp/cuda/*.cpp) tests/support/main.c \
		tests/support/expect.c) $(TEST_KERNELS) $(LIB) $(CUDASIM)
	@mkdir -p $(@D)
	$(CXX) $(ALL_LDFLAGS) $(filter %.o,$^) $(LIB) $(LIB_LIBS) $(CHECK_LIBS) $(CUDASIM_LIBS) \
		-Wl,--wrap=_Znwm -o $@
