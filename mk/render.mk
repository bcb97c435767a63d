# The path tracer in examples/render/, and its Check suites in tests/render/.

PACKAGES += libpng-dev libjemalloc-dev

RENDER := $(BUILD)/render
RENDER_SOURCES := $(wildcard examples/render/*.c)
RENDER_LIBS = $(LIB) $(LIB_LIBS) -lpng -lm
RENDER_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/render/*.c))
TEST_PROGRAMS += $(RENDER_TESTS)

# With no fused multiply-add, trace.h rounds alike on every processor.
$(BUILD)/obj/examples/render/% $(BUILD)/obj/tests/render/%: \
	FILE_FLAGS += -iquote tests -ffp-contract=off -fno-math-errno -ftree-vectorize

$(RENDER): $(call objects,$(RENDER_SOURCES)) $(LIB)
	$(CC) $(ALL_LDFLAGS) $(filter %.o,$^) $(RENDER_LIBS) $(JEMALLOC_LIBS) -o $@

$(RENDER_TESTS): $(BUILD)/%: $(BUILD)/obj/%.c.o $(CHECK_MAIN) $(CHECK_SUPPORT) $(LIB) \
		$(call objects,examples/render/scene.c examples/render/bvh.c) | $(RENDER)
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) $(filter %.o,$^) $(CHECK_SUPPORT) $(RENDER_LIBS) $(CHECK_LIBS) -o $@

.PHONY: demo

demo: $(RENDER) ## Build the path tracer, build/render, and render an orbit into build/frames
	$(RENDER) --output $(BUILD)/frames
