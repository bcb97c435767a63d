# GPU tasks in the stress harness and the fuzzers: on the simulator, or absent without the toolkit.
include mk/cudasim.mk

ifdef HAVE_CUDA
STRESS_GPU := $(call objects,$(addprefix tests/stress/gpu/,tasks.c plans.c simulated.c)) $(TEST_KERNELS) $(CUDASIM)
STRESS_GPU_LIBS := $(CUDASIM_LIBS)
else
STRESS_GPU := $(call objects,tests/stress/gpu/absent.c)
endif

$(BUILD)/obj/tests/stress/gpu/%: FILE_FLAGS += $(CUDA_FLAGS)
$(BUILD)/harness $(BUILD)/faults $(BUILD)/fuzzer: $(STRESS_GPU)
$(BUILD)/harness $(BUILD)/faults $(BUILD)/fuzzer: LIB_LIBS += $(STRESS_GPU_LIBS)
