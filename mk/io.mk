# File writes: the Check suites in tests/io/, and the benchmark.

# What links tests/io/support/calls.c needs these.
IO_WRAP_FLAGS := $(addprefix -Wl$(comma)--wrap=,close faccessat fchmod fchown fstat fstatat fstatfs \
	fsync linkat mkdirat openat poll pread readlinkat renameat unlinkat write)

IO_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/io/*.c))
IO_WRITING_TESTS := $(filter-out %/unused_io,$(IO_TESTS))
TEST_PROGRAMS += $(IO_TESTS)

$(IO_TESTS): $(BUILD)/%: $(BUILD)/obj/%.c.o $(CHECK_MAIN) $(CHECK_SUPPORT) $(LIB)
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) $(filter %.o,$^) $(CHECK_SUPPORT) $(LIB) $(LIB_LIBS) $(CHECK_LIBS) \
		$(LINK_FLAGS) -o $@

$(IO_WRITING_TESTS): $(call objects,$(wildcard tests/io/support/*.c))
$(IO_WRITING_TESTS): LINK_FLAGS += $(IO_WRAP_FLAGS)
$(BUILD)/tests/io/write_resources: LINK_FLAGS += -Wl,--wrap=posix_memalign,--wrap=mmap,--wrap=pthread_create

# tests/stress/files.c disturbs the same calls.
$(addprefix $(BUILD)/,harness any-driver/harness faults fuzzer): $(call objects,tests/io/support/calls.c)
STRESS_LIBS += $(IO_WRAP_FLAGS)

.PHONY: bench-io

bench-io: $(BUILD)/bench/io/writes ## Measure the memory and throughput of file writes (BENCH_ARGS="FOLDER FRAMES")
	@$< $(BENCH_ARGS)

$(BUILD)/bench/io/writes: $(call objects,bench/io/writes.c) $(LIB)
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) $^ $(LIB_LIBS) -o $@
