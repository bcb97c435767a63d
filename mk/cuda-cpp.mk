# The suite of cuda.hpp. One program holds its tests with and without exceptions.
include mk/cudasim.mk

CUDA_CPP_SUITE := $(BUILD)/tests/cpp/cuda/interface

ifdef HAVE_CUDA
TEST_PROGRAMS += $(CUDA_CPP_SUITE)
endif

$(BUILD)/obj/tests/cpp/cuda/%: FILE_FLAGS += $(CUDA_FLAGS)
$(call objects,tests/cpp/cuda/no_exceptions.cpp): FILE_FLAGS += -fno-exceptions -fno-rtti

$(CUDA_CPP_SUITE): $(call objects,$(wildcard tests/cpp/cuda/*.cpp) tests/support/main.c \
		tests/support/expect.c) $(TEST_KERNELS) $(LIB) $(CUDASIM)
	@mkdir -p $(@D)
	$(CXX) $(ALL_LDFLAGS) $(filter %.o,$^) $(LIB) $(LIB_LIBS) $(CHECK_LIBS) $(CUDASIM_LIBS) \
		-Wl,--wrap=_Znwm -o $@
