# Traces, dumps and counters: the Check suites in tests/trace/.
include mk/cudasim.mk

TRACE := $(BUILD)/tests/trace
TRACE_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/trace/*.c))
TEST_PROGRAMS += $(if $(HAVE_CUDA),$(TRACE_TESTS),$(filter-out %/gpu_tracks,$(TRACE_TESTS)))

$(TRACE_TESTS): $(BUILD)/%: $(BUILD)/obj/%.c.o $(call objects,tests/trace/support/reading.c) \
		$(CHECK_MAIN) $(CHECK_SUPPORT) $(LIB) | $(TRACE)/summarize.py
	$(CC) $(ALL_LDFLAGS) $(filter %.o,$^) $(CHECK_SUPPORT) $(LIB) $(LIB_LIBS) $(CHECK_LIBS) \
		$(LINK_FLAGS) -o $@

$(TRACE)/summarize.py: tests/trace/support/summarize.py
	@mkdir -p $(@D)
	cp $< $@

$(call objects,tests/trace/gpu_tracks.c): FILE_FLAGS += $(CUDA_FLAGS)
$(TRACE)/gpu_tracks: LINK_FLAGS += $(CUDASIM_LIBS)
$(TRACE)/gpu_tracks: $(call objects,tests/cuda/support/sim.c) $(CUDA_RIG) $(TEST_KERNELS) $(CUDASIM)

$(TRACE)/drop_in: $(NANOTHREAD)
$(TRACE)/drop_in: private LINK_FLAGS += $(NANOTHREAD) -Wl,-rpath,$(abspath $(dir $(NANOTHREAD)))
