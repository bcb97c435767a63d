# The GPU benchmark (docs/gpu-checks.md). It links no driver.
include mk/cudasim.mk

GPU_BENCH := $(BUILD)/bench/gpu

$(BUILD)/obj/bench/gpu/%: FILE_FLAGS += $(CUDA_FLAGS)

$(GPU_BENCH): $(call objects,$(wildcard bench/gpu/*.c)) $(call cuda_images,tests/cudasim/kernels.cu) $(LIB)
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) $^ $(JEMALLOC_LIBS) $(LIB_LIBS) -o $@

.PHONY: bench-gpu needs-cuda-toolkit

needs-cuda-toolkit:
	@test -n '$(HAVE_CUDA)' || { echo 'This needs the CUDA 13 toolkit; `make setup` gets one.' >&2; exit 1; }

# The last run exits with 2, after saying why, where there is no GPU.
bench-gpu: needs-cuda-toolkit $(if $(HAVE_CUDA),$(GPU_BENCH) $(CUDANULL) $(CUDASIM_PLUGIN)) ## Set GPU tasks beside plain stream code: driver calls, host cost, and times on a GPU
	@CUDASIM=fail_on_leaks=1 $(call on_cudasim,$(CUDASIM_PLUGIN)) $(GPU_BENCH)
	@echo; $(ON_CUDANULL) $(GPU_BENCH)
	@CUDANULL_WATCHDOG=1 $(ON_CUDANULL) $(GPU_BENCH) --idleness
	@echo; $(GPU_BENCH) || test $$? = 2
