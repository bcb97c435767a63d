# The core suites in two more builds: without hwloc, and for AArch64 under qemu-user.

CI_PACKAGES += gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user

.PHONY: test-portable test-no-hwloc test-aarch64 run-portable

test-portable: test-no-hwloc test-aarch64 ## Run the core suites with HWLOC=0, and for AArch64 under qemu

# The suites that look at CPUs, pinning or linking. The AArch64 build has no hwloc either.
NO_HWLOC_SUITES := cgroup_quotas embedding environment first_pool shared_nodes topologies worker_threads

test-no-hwloc:
	@$(MAKE) -s BUILD=$(BUILD)/no-hwloc HWLOC=0 CFLAGS=-O0 SUITES='$(NO_HWLOC_SUITES)' run-portable

# memory_use would measure the emulator, and host_allocator needs an arm64 jemalloc.
# resource_failures needs RLIMIT_AS, which qemu ignores, and starts threads too often for it.
AARCH64_SUITES := $(filter-out memory_use host_allocator resource_failures, \
	$(basename $(notdir $(wildcard tests/core/*.c))))

# qemu has a thread of its own.
QEMU_SKIPS := nothing_starts_at_load_time
# They start an AArch64 program, or load AArch64 code into the host's Python.
QEMU_SKIPS += workers_have_8_mib_of_stack_whatever_the_rlimit it_loads_inside_python
# qemu ignores RLIMIT_AS and RLIMIT_DATA.
QEMU_SKIPS += the_default_pool_leaves_room_under_a_limit_on_memory
# qemu keeps host signals for itself, so it has none for SIGRTMAX.
QEMU_SKIPS += workers_block_asynchronous_signals_and_the_caller_keeps_its_mask
# qemu has no seccomp.
QEMU_SKIPS += a_region_with_nothing_ready_makes_no_system_call
# qemu 7.2 aborts when the child of a process with threads starts one.
QEMU_SKIPS += a_child_may_use_resize_or_destroy_the_pool \
	inherited_tasks_report_the_fork_and_never_run_or_clean_up \
	a_fork_may_come_while_other_threads_are_busy_in_the_library \
	a_forked_child_inherits_no_spares_and_no_vacancies \
	a_child_forked_during_a_rescue_has_a_rescue_of_its_own \
	a_forked_child_has_the_values_but_hands_out_none_that_were_in_use \
	a_child_does_not_miss_the_scavenger_of_its_parent \
	a_forked_child_calls_the_hooks_of_its_own_workers_only

ARM64_CHECK := $(BUILD)/arm64-check/usr
ARM64_CHECK_LIBS := $(addprefix $(ARM64_CHECK)/lib/aarch64-linux-gnu/,libcheck_pic.a libsubunit.a)

$(ARM64_CHECK)/fetched: tests/install/fetch-arm64-check
	$< $(dir $(@D))
	@touch $@

test-aarch64: $(ARM64_CHECK)/fetched
	@CK_EXCLUDE_TAGS='$(QEMU_SKIPS)' $(MAKE) -s BUILD=$(BUILD)/aarch64 HWLOC=0 SANITIZE= \
		CC=aarch64-linux-gnu-gcc AR=aarch64-linux-gnu-ar CFLAGS=-O2 \
		CPPFLAGS='-isystem $(ARM64_CHECK)/include' CHECK_LIBS='$(ARM64_CHECK_LIBS) -lm' \
		EMULATOR='qemu-aarch64 -L /usr/aarch64-linux-gnu' SUITES='$(AARCH64_SUITES)' run-portable

# A target for each suite, so that `make -j` runs several at once.
ifneq ($(filter run-portable,$(MAKECMDGOALS)),)
PORTABLE_RUNS := $(foreach suite,$(SUITES),$(if $(findstring $(or $(ONLY),$(suite)),$(suite)),run-$(suite)))
$(if $(strip $(PORTABLE_RUNS)),,$(error No suite matches $(ONLY)))
.PHONY: $(PORTABLE_RUNS)
run-portable: $(PORTABLE_RUNS)
$(PORTABLE_RUNS): run-%: $(CORE)/%
	@$(EMULATOR) $<
endif
