# The path tracer in examples/render/, and its Check suites in tests/render/.
include mk/cudasim.mk

PACKAGES += libpng-dev libjemalloc-dev

RENDER := $(BUILD)/render
RENDER_SOURCES := $(wildcard examples/render/*.c)
RENDER_LIBS = $(LIB) $(LIB_LIBS) -lpng -lm
RENDER_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/render/*.c))
TEST_PROGRAMS += $(RENDER_TESTS)

# With no fused multiply-add, trace.h rounds alike on every processor.
$(BUILD)/obj/examples/render/% $(BUILD)/obj/tests/render/%: \
	FILE_FLAGS += -iquote tests -ffp-contract=off -fno-math-errno -ftree-vectorize

$(RENDER) $(BUILD)/tests/render/without_kernel: $(call objects,$(RENDER_SOURCES)) $(LIB)
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) $(filter %.o,$^) $(RENDER_LIBS) $(JEMALLOC_LIBS) -o $@

$(BUILD)/gpu/examples/render/kernel.ptx: NVCC_FLAGS += -fmad=false

# With the toolkit, the program gets its kernel, and its suite the simulator.
ifdef HAVE_CUDA
RENDER_ON_CUDASIM := $(BUILD)/tests/render/support/kernel.kernels.so
$(RENDER): $(call cuda_images,examples/render/kernel.cu)
$(BUILD)/tests/render/program: | $(RENDER_ON_CUDASIM) $(BUILD)/tests/render/without_kernel
$(call objects,tests/render/program.c): $(BUILD)/gpu/examples/render/kernel.ptx
$(call objects,tests/render/program.c): private FILE_FLAGS += -DHAVE_CUDA
endif

$(RENDER_TESTS): $(BUILD)/%: $(BUILD)/obj/%.c.o $(CHECK_MAIN) $(CHECK_SUPPORT) $(LIB) \
		$(call objects,examples/render/scene.c examples/render/bvh.c) | $(RENDER)
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) $(filter %.o,$^) $(CHECK_SUPPORT) $(RENDER_LIBS) $(CHECK_LIBS) -o $@

.PHONY: demo

demo: $(RENDER) ## Build the path tracer, build/render, and render an orbit into build/frames
	$(RENDER) --output $(BUILD)/frames
