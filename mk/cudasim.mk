# The CUDA toolkit, kernel images, and the simulated driver. A file that names these variables in a
# rule starts with `include mk/cudasim.mk`.
#
#   HAVE_CUDA                   nonempty if the toolkit is there; put GPU suites under `ifdef`
#   CUDA_FLAGS                  FILE_FLAGS that find cuda.h and "cudasim/..."
#   $(call cuda_images,X.cu)    an object with X's PTX, cubin and fatbin; see images.h
#   $(BUILD)/gpu/X.ptx          or .cubin, .fatbin: the same as files (NVCC_FLAGS is per target)
#   CUDASIM, CUDASIM_LIBS       the simulator as a prerequisite, and the flags that link it
#   $(BUILD)/X.kernels.so       the bindings in X.c as a library for CUDASIM_KERNELS
#   $(call on_cudasim,LIBS)     the environment that runs an unmodified program on the simulator
#   CUDANULL, ON_CUDANULL       the driver that does nothing, and its environment
#   TEST_KERNELS                objects with the images and bindings of tests/cudasim/kernels.cu
ifndef CUDASIM

PACKAGES += check

# The first CUDA 13 toolkit of these. Builds in folders under build/ share the one fetched there.
CUDA_FETCHED := $(abspath $(BUILD))/cuda-toolkit
CUDA_SEARCH ?= $(CUDA_HOME) $(patsubst %/bin/nvcc,%,$(realpath $(shell command -v nvcc))) \
	/usr/local/cuda
is_cuda_13 = $(and $(wildcard $(1)/bin/nvcc), \
	$(shell grep -ls 'define CUDA_VERSION 13...$$' $(1)/include/cuda.h),$(1))
CUDA_FOUND := $(firstword $(foreach home,$(CUDA_SEARCH) $(CUDA_FETCHED) \
	$(abspath build/cuda-toolkit),$(call is_cuda_13,$(home))))
CUDA_ROOT := $(or $(CUDA_FOUND),$(CUDA_FETCHED))
HAVE_CUDA := $(or $(CUDA_FOUND),$(filter setup,$(MAKECMDGOALS)))

CUDA_FLAGS := -isystem $(CUDA_ROOT)/include -iquote tests
CUDASIM := $(BUILD)/cudasim/libcuda.so.1
CUDASIM_LIBS := -Wl,--push-state,--no-as-needed $(CUDASIM) -Wl,--pop-state \
	-Wl,--disable-new-dtags,-rpath,$(abspath $(dir $(CUDASIM)))
CUDANULL := $(BUILD)/cudanull/libcuda.so.1
with_driver = LP_CACHE_DIR=/dev/null LD_LIBRARY_PATH=$(abspath $(dir $(1)))$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}
on_cudasim = $(call with_driver,$(CUDASIM)) CUDASIM_KERNELS=$(subst $() ,:,$(abspath $(1)))
ON_CUDANULL := $(call with_driver,$(CUDANULL))
cuda_images = $(patsubst %.cu,$(BUILD)/gpu/%.images.o,$(1))
TEST_KERNELS := $(call cuda_images,tests/cudasim/kernels.cu) $(call objects,tests/cudasim/kernels.c)

# ---- Getting the toolkit, or saying that it is missing ----

.PHONY: cuda-toolkit cuda-skipped

ifeq ($(CUDA_FOUND),)
setup: cuda-toolkit
cuda-toolkit:
	@python3 -m pip --version >/dev/null 2>&1 || scripts/install-packages python3-pip
	@tests/cudasim/fetch-toolkit $(CUDA_FETCHED)
endif

ifndef HAVE_CUDA
TEST_TARGETS += cuda-skipped
endif
cuda-skipped:
	@echo '*** SKIPPED: every GPU suite. No CUDA 13 toolkit was found; `make setup` gets one. ***' >&2
	@test "$$CI" != true || { echo 'CI must not skip the GPU suites.' >&2; exit 1; }

# ---- Kernel images. sm_75 is the oldest target of CUDA 13; newer GPUs compile the PTX. ----

CUDA_ARCH := 75
NVCC_FLAGS = -Iinclude -Itests

$(BUILD)/gpu/%.ptx: %.cu | $(BUILD)/flags
	@mkdir -p $(@D)
	$(CUDA_ROOT)/bin/nvcc -arch=compute_$(CUDA_ARCH) $(NVCC_FLAGS) -MMD -MP -MF $@.d -ptx $< -o $@

$(BUILD)/gpu/%.cubin: $(BUILD)/gpu/%.ptx
	$(CUDA_ROOT)/bin/ptxas -arch=sm_$(CUDA_ARCH) --warning-as-error $< -o $@

# The simulator cannot read a compressed fatbin.
$(BUILD)/gpu/%.fatbin: $(BUILD)/gpu/%.cubin $(BUILD)/gpu/%.ptx
	$(CUDA_ROOT)/bin/fatbinary -64 --compress=false --create=$@ \
		--image3=kind=elf,sm=$(CUDA_ARCH),file=$< --image3=kind=ptx,sm=$(CUDA_ARCH),file=$(word 2,$^)

$(BUILD)/gpu/%.images.o: $(BUILD)/gpu/%.ptx $(BUILD)/gpu/%.cubin $(BUILD)/gpu/%.fatbin
	tests/cudasim/embed-images $^ | $(CC) -c -x assembler - -o $@

-include $(shell find $(BUILD)/gpu -name '*.d' 2>/dev/null)

# ---- The two drivers ----

$(BUILD)/obj/tests/cudasim/%: FILE_FLAGS += $(CUDA_FLAGS)
# Its calls share one function, whatever their type.
$(BUILD)/obj/tests/cudasim/null/%: FILE_FLAGS += -fno-sanitize=all

$(CUDASIM): $(call objects,$(wildcard tests/cudasim/driver/*.c))
$(CUDANULL): $(call objects,$(wildcard tests/cudasim/null/*.c) \
	$(addprefix tests/cudasim/driver/,attributes.c image.c))
$(CUDASIM) $(CUDANULL):
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) -shared -Wl,-soname,libcuda.so.1,-z,nodelete,-Bsymbolic $^ -ldl -o $@

$(BUILD)/%.kernels.so: $(BUILD)/obj/%.c.o $(CUDASIM)
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) -shared $(filter %.o,$^) $(CUDASIM_LIBS) -lm -o $@

# ---- The simulator's own suite ----

CUDASIM_SUITE := $(BUILD)/tests/cudasim/selftest
CUDASIM_PLAIN := $(BUILD)/tests/cudasim/plain_program
CUDASIM_PLUGIN := $(BUILD)/tests/cudasim/kernels.kernels.so
ifdef HAVE_CUDA
TEST_PROGRAMS += $(CUDASIM_SUITE)
endif

$(call objects,tests/cudasim/selftest/process.c): FILE_FLAGS += \
	-DPLAIN_PROGRAM='"$(abspath $(CUDASIM_PLAIN))"' -DON_CUDANULL='"$(ON_CUDANULL)"' \
	-DON_CUDASIM='"$(call on_cudasim,$(CUDASIM_PLUGIN))"'

$(CUDASIM_SUITE): $(call objects,$(wildcard tests/cudasim/selftest/*.c) tests/support/main.c) \
		$(TEST_KERNELS) $(CUDASIM) | $(CUDASIM_PLAIN) $(CUDASIM_PLUGIN) $(CUDANULL)
	$(CC) $(ALL_LDFLAGS) $(filter %.o,$^) $(CUDASIM_LIBS) $(CHECK_LIBS) -ldl -o $@

$(CUDASIM_PLAIN): $(call objects,tests/cudasim/plain_program.c) \
		$(call cuda_images,tests/cudasim/kernels.cu) $(CUDASIM)
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) $^ -o $@

endif
