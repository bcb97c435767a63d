# The hardware kit (docs/gpu-checks.md): what is worth running on a borrowed machine, in one folder.

KIT := $(BUILD)/hardware-kit

.PHONY: hardware-kit

# The stress harness on whichever driver the loader finds.
$(BUILD)/any-driver/harness: $(call objects,$(wildcard tests/stress/*.c tests/stress/ops/*.c \
		tests/stress/scenarios/*.c) $(addprefix tests/stress/gpu/,tasks.c plans.c real.c)) \
		$(call cuda_images,tests/cudasim/kernels.cu) $(LIB)
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) $^ $(STRESS_LIBS) $(LIB_LIBS) -o $@

$(BUILD)/obj/tests/kit/%: FILE_FLAGS += $(CUDA_FLAGS)
$(BUILD)/with-runtime: $(call objects,tests/kit/with_runtime.c) \
		$(call cuda_images,tests/cudasim/kernels.cu) $(LIB)
	$(CC) $(ALL_LDFLAGS) $^ -L$(CUDA_ROOT)/lib64 -L$(CUDA_ROOT)/lib -lcudart_static $(LIB_LIBS) -lstdc++ -o $@

hardware-kit: needs-cuda-toolkit | $(filter setup bench-setup,$(MAKECMDGOALS)) ## Pack build/hardware-kit, which checks and measures a machine that has only the driver
	@$(MAKE) $(CUDA_CONFORMANCE) $(GPU_BENCH) $(BUILD)/render $(BUILD)/with-runtime bench-programs
	@$(MAKE) $(call variant,stress-fast,) $(BUILD)/stress-fast/any-driver/harness
	@$(MAKE) $(call variant,stress-tsan,thread) $(BUILD)/stress-tsan/any-driver/harness
	@tests/kit/pack $(BUILD) $(KIT)
