# The stress harness (docs/verification.md). Each variant is a test build of its own under $(BUILD).

STRESS_ARGS ?=

STRESS_CORE := $(call objects,$(filter-out tests/stress/main.c tests/stress/options.c, \
	$(wildcard tests/stress/*.c)))
STRESS_OPS := $(call objects,$(wildcard tests/stress/ops/*.c))
# What a round, a scenario or an operation needs beyond libpool.a, for the harness and the fuzzers.
STRESS_LIBS += -Wl,--wrap=lp__cpu_share_read,--wrap=lp__cpus_within_quota

# $(call variant,FOLDER,SANITIZE) starts a make for a test build.
variant = BUILD=$(BUILD)/$(1) SANITIZE=$(2) TESTING=1

.PHONY: stress stress-fast stress-asan stress-check

stress: ## Stress the scheduler under ThreadSanitizer (STRESS_ARGS='--help' lists the flags)
	@$(MAKE) $(call variant,stress-tsan,thread) $(BUILD)/stress-tsan/harness
	$(BUILD)/stress-tsan/harness $(STRESS_ARGS)

stress-fast: ## Stress the scheduler with no sanitizer, for volume
	@$(MAKE) $(call variant,stress-fast,) $(BUILD)/stress-fast/harness
	$(BUILD)/stress-fast/harness $(STRESS_ARGS)

stress-asan: ## Stress the scheduler under AddressSanitizer and UBSan
	@$(MAKE) $(call variant,stress-asan,address$(comma)undefined) $(BUILD)/stress-asan/harness
	$(BUILD)/stress-asan/harness $(STRESS_ARGS)

stress-check: ## Show that the harness can fail, and that a user's TSan build reports only real races
	@$(MAKE) $(call variant,stress-tsan,thread) $(BUILD)/stress-tsan/faults
	@$(MAKE) BUILD=$(BUILD)/user-tsan SANITIZE=thread TESTING= $(BUILD)/user-tsan/renderer
	@tests/stress/checks/run $(BUILD)/stress-tsan/faults $(BUILD)/user-tsan/renderer \
		$(BUILD)/stress-tsan/libpool.a $(BUILD)/user-tsan/libpool.a

$(BUILD)/harness: $(STRESS_OPS) $(call objects,tests/stress/options.c \
	$(wildcard tests/stress/scenarios/*.c))
$(BUILD)/faults: $(BUILD)/obj/tests/stress/checks/options.o $(call objects,tests/stress/checks/faults.c)
$(BUILD)/faults: STRESS_OMIT := %/program.c.o
$(BUILD)/faults: STRESS_LIBS += -Wl,--wrap=lp__submit_owned,--wrap=lp_plan_submit_values_sized
$(BUILD)/harness $(BUILD)/faults: $(STRESS_CORE) $(call objects,tests/stress/main.c) $(LIB)
	$(CC) $(ALL_LDFLAGS) $(filter-out $(STRESS_OMIT),$(filter %.o,$^)) $(LIB) $(STRESS_LIBS) \
		$(LIB_LIBS) -o $@

FAULTS_TABLE := -DSCENARIO_TABLE='"stress/checks/faults.def"'
$(call objects,tests/stress/checks/faults.c): FILE_FLAGS += $(FAULTS_TABLE)
$(BUILD)/obj/tests/stress/checks/options.o: tests/stress/options.c $(BUILD)/flags
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) $(FILE_FLAGS) $(FAULTS_TABLE) -MMD -MP -c $< -o $@

# Built as a user would: with the public header and the archive alone.
$(BUILD)/renderer: tests/stress/checks/renderer.c $(LIB)
	$(CC) -g -O1 -fsanitize=thread -pthread -Iinclude $< $(LIB) $(LIB_LIBS) -o $@

# The names of the pause points, so that the harness can pick among them and miss none in its report.
$(call objects,tests/stress/pause.c): $(BUILD)/pause_points.inc
$(call objects,tests/stress/pause.c): FILE_FLAGS += -DPAUSE_POINTS='"$(abspath $(BUILD))/pause_points.inc"'
$(BUILD)/pause_points.inc: FORCE
	@mkdir -p $(@D)
	@grep -rhoE 'LP_PAUSE\("[^"]+"' src tests/stress | sed 's/^[^"]*//; s/$$/,/' | LC_ALL=C sort -u > $@.new
	@cmp -s $@.new $@ || cp $@.new $@
