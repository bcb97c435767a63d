# The CUDA manager and its suites. Each file in tests/cuda/ is one program.
include mk/cudasim.mk

CUDA_TESTS := $(BUILD)/tests/cuda
# These link no driver, so they run on whichever libcuda.so.1 the loader finds.
CUDA_CONFORMANCE := $(CUDA_TESTS)/conformance
CUDA_REAL_DRIVER := $(CUDA_TESTS)/real_driver
CUDA_SUITES := $(filter-out $(CUDA_CONFORMANCE) $(CUDA_REAL_DRIVER), \
	$(patsubst %.c,$(BUILD)/%,$(wildcard tests/cuda/*.c)))
CUDA_RIG := $(call objects,tests/cuda/support/rig.c tests/cuda/support/pipeline.c \
	tests/cuda/support/following.c tests/cuda/support/application.c)

ifdef HAVE_CUDA
TEST_PROGRAMS += $(CUDA_SUITES) $(CUDA_CONFORMANCE)_simulated
endif

$(BUILD)/obj/tests/cuda/%: FILE_FLAGS += $(CUDA_FLAGS)
$(call objects,tests/cuda/starting.c): FILE_FLAGS += \
	-DTOOLKIT_STUB='"$(firstword $(wildcard $(CUDA_ROOT)/lib*/stubs/libcuda.so))"'

link_cuda_suite = $(CC) $(ALL_LDFLAGS) $(filter %.o %.a,$^) $(LIB_LIBS) $(CHECK_LIBS) $(LINK_FLAGS) -o $@

$(CUDA_SUITES): LINK_FLAGS += $(CUDASIM_LIBS)
$(CUDA_SUITES): $(BUILD)/%: $(BUILD)/obj/%.c.o $(call objects,tests/cuda/support/sim.c) $(CUDA_RIG) \
		$(TEST_KERNELS) $(CHECK_MAIN) $(CHECK_SUPPORT) $(LIB) $(CUDASIM)
	@mkdir -p $(@D)
	$(link_cuda_suite)

CUDA_PROFILER := $(CUDA_TESTS)/profiler.so
$(CUDA_PROFILER): $(call objects,tests/cuda/support/profiler.c)
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) -shared $^ -o $@
$(CUDA_TESTS)/interop: | $(CUDA_PROFILER)
$(call objects,tests/cuda/interop.c): FILE_FLAGS += -DPROFILER='"$(abspath $(CUDA_PROFILER))"'

$(CUDA_TESTS)/starting: LINK_FLAGS += -Wl,--wrap=dlopen
$(CUDA_TESTS)/shared_nodes: LINK_FLAGS += -Wl,--wrap=lp__memory_quota
$(CUDA_TESTS)/steady_state: LINK_FLAGS += -Wl,--wrap=lp__alloc
$(CUDA_TESTS)/plans $(CUDA_TESTS)/plan_failures: LINK_FLAGS += \
	-Wl,--wrap=lp__alloc,--wrap=lp__alloc_zeroed
$(CUDA_TESTS)/ordinary_failures: LINK_FLAGS += \
	-Wl,--wrap=lp__alloc,--wrap=lp__alloc_zeroed,--wrap=lp__thread_start

$(CUDA_CONFORMANCE): $(call objects,tests/cuda/conformance.c) $(CUDA_RIG) \
		$(call cuda_images,tests/cudasim/kernels.cu) $(CHECK_MAIN) $(CHECK_SUPPORT) $(LIB)
	@mkdir -p $(@D)
	$(link_cuda_suite)

# The same program, on a plain machine and on two with unlike devices and other driver habits.
CUDA_MACHINES := devices=1,device.max_shared=101376 \
	shuffle=1,devices=3,device1.watchdog=1,device2.no_register=1,device2.arch=89 \
	shuffle=2,devices=8,device0.compute_mode=2
$(CUDA_CONFORMANCE)_simulated: $(CUDA_CONFORMANCE) $(CUDASIM_PLUGIN) mk/cuda.mk
	printf '%s\n' '#!/bin/sh' 'set -e' 'unset CUDA_VISIBLE_DEVICES' \
		$(foreach machine,$(CUDA_MACHINES),'CUDASIM=$(machine),fail_on_leaks=1 \
		$(call on_cudasim,$(CUDASIM_PLUGIN)) $(abspath $<)') > $@
	chmod +x $@

$(CUDA_REAL_DRIVER): $(call objects,tests/cuda/real_driver.c) $(CHECK_MAIN) $(CHECK_SUPPORT) $(LIB)
	@mkdir -p $(@D)
	$(link_cuda_suite)

.PHONY: simulator test-gpu test-real-driver
simulator: needs-cuda-toolkit $(if $(HAVE_CUDA),$(CUDASIM) $(CUDASIM_PLUGIN) $(BUILD)/gpu/tests/cudasim/kernels.ptx) ## Build the simulated CUDA driver and its kernels, to run GPU programs with no GPU

test-real-driver: needs-cuda-toolkit $(if $(HAVE_CUDA),$(CUDA_REAL_DRIVER)) ## Load NVIDIA's own libcuda from conda-forge, which needs no GPU
	@tests/cuda/with-real-driver $(BUILD)/real-driver $(CUDA_REAL_DRIVER)

test-gpu: $(if $(HAVE_CUDA),$(CUDA_CONFORMANCE)) ## Run the CUDA conformance suite on this machine's GPUs
	@test -n '$^' || { echo 'test-gpu needs the CUDA 13 toolkit; `make setup` gets one.' >&2; exit 1; }
	@scripts/run-suites $^
