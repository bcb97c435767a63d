# The Check suites. Each file in tests/core/ is one program, whose main() is in tests/support/.

PACKAGES += check libjemalloc-dev python3

CHECK_LIBS = $(shell pkg-config --libs check)
CHECK_MAIN := $(call objects,tests/support/main.c)
CHECK_SUPPORT := $(BUILD)/tests/libsupport.a

CORE := $(BUILD)/tests/core
CORE_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/core/*.c))
TEST_PROGRAMS += $(CORE_TESTS)

$(BUILD)/obj/tests/%: FILE_FLAGS += -iquote tests

$(CHECK_SUPPORT): $(filter-out $(CHECK_MAIN),$(call objects,$(wildcard tests/support/*.c)))
	@mkdir -p $(@D)
	@rm -f $@
	$(AR) rcs $@ $^

$(CORE_TESTS): $(BUILD)/%: $(BUILD)/obj/%.c.o $(CHECK_MAIN) $(CHECK_SUPPORT) $(LIB)
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) $(filter %.o,$^) $(CHECK_SUPPORT) $(LIB) $(LIB_LIBS) $(CHECK_LIBS) \
		$(LINK_FLAGS) -o $@

$(CORE)/resource_failures: LINK_FLAGS += -Wl,--wrap=posix_memalign,--wrap=mmap,--wrap=pthread_create
$(CORE)/first_pool: LINK_FLAGS += -Wl,--wrap=hwloc_topology_init,--wrap=pthread_create,--wrap=pthread_join \
	-Wl,--wrap=lp__process_cpus,--wrap=lp__cpu_quota
$(CORE)/plan_memory: LINK_FLAGS += -Wl,--wrap=posix_memalign,--wrap=mmap
$(CORE)/inherited_state: LINK_FLAGS += -lm
$(CORE)/host_allocator: LINK_FLAGS += -Wl,--wrap=posix_memalign $(JEMALLOC_LIBS)
$(CORE)/stranded_work: LINK_FLAGS += -Wl,--wrap=lp__find_background,--wrap=lp__task_list_for_newest
$(CORE)/nested_waits: LINK_FLAGS += -Wl,--wrap=lp__walk_add
$(CORE)/probing: LINK_FLAGS += -Wl,--wrap=lp__awake_from

# For the suites that use tests/support/wide_pool.h.
WIDE_POOLS := -Wl,--wrap=lp__cpu_share_read,--wrap=lp__cpus_within_quota
$(CORE)/wake_depth: LINK_FLAGS += $(WIDE_POOLS) -Wl,--wrap=lp__futex_wait
$(CORE)/thread_scans: LINK_FLAGS += $(WIDE_POOLS) -Wl,--wrap=lp__thread_next \
	-Wl,--wrap=lp__present_from,--wrap=lp__awake_from
$(CORE)/dealt_loops: LINK_FLAGS += $(WIDE_POOLS) -Wl,--wrap=lp__injector_take_counted \
	-Wl,--wrap=lp__loop_join_found

# This copy of a module comes before the library's, so the linker leaves that one out.
$(CORE)/dealt_loops: $(BUILD)/obj/scripted_clock/src/pool/loop/loop.c.o
$(BUILD)/obj/scripted_clock/%.c.o: %.c $(BUILD)/flags
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -include tests/support/scripted_clock.h -MMD -MP -c $< -o $@

# What some suites load or run. They look for it beside themselves.
$(CORE)/embedding: | $(CORE)/guests/plugin.so $(CORE)/guests/host.py
$(CORE)/worker_threads: | $(CORE)/guests/deep_stack

$(CORE)/guests/plugin.so: $(call objects,tests/core/guests/plugin.c) $(LIB)
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) -shared $^ $(LIB_LIBS) -o $@

$(CORE)/guests/deep_stack: $(call objects,tests/core/guests/deep_stack.c) $(LIB)
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) $^ $(LIB_LIBS) -o $@

$(CORE)/guests/host.py: tests/core/guests/host.py
	@mkdir -p $(@D)
	cp $< $@
