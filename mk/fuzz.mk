# The libFuzzer target (docs/verification.md). New inputs go to $(BUILD), never to fuzz/corpus.

FUZZ_CC ?= clang
FUZZ_SECONDS ?= 60
FUZZ_ARGS ?=

.PHONY: fuzz fuzz-tsan fuzz-asan

fuzz: fuzz-tsan fuzz-asan ## Fuzz the API under TSan, then ASan+UBSan (needs clang; FUZZ_SECONDS each)

fuzz-tsan: FUZZ_SANITIZE := thread
fuzz-asan: FUZZ_SANITIZE := address,undefined
fuzz-tsan fuzz-asan:
	@command -v $(firstword $(FUZZ_CC)) > /dev/null || \
		{ echo "make $@ needs clang and its runtimes (libclang-rt-dev); set FUZZ_CC" >&2; exit 1; }
	@$(MAKE) $(call variant,$@,$(FUZZ_SANITIZE)) CC='$(FUZZ_CC)' FUZZING=1 $(BUILD)/$@/fuzzer
	@mkdir -p $(BUILD)/$@/corpus
	$(BUILD)/$@/fuzzer -max_total_time=$(FUZZ_SECONDS) -max_len=1024 -len_control=0 \
		-print_final_stats=1 -artifact_prefix=$(BUILD)/$@/ $(FUZZ_ARGS) \
		$(BUILD)/$@/corpus fuzz/corpus || \
		{ echo "To try that input again: $(BUILD)/$@/fuzzer -runs=1000 FILE" >&2; exit 1; }

# The library and the interpreter guide the search. The oracle's coverage would be mostly noise.
ifeq ($(FUZZING),1)
$(BUILD)/obj/src/% $(BUILD)/obj/tests/stress/ops/% $(BUILD)/obj/tests/stress/program.c.o: \
	FILE_FLAGS += -fsanitize-coverage=trace-pc-guard,pc-table
endif

$(BUILD)/obj/fuzz/%: FILE_FLAGS += -iquote tests

# See fuzz/coverage.c.
FUZZ_HOOKS := --wrap=__sanitizer_cov_trace_pc_guard --wrap=__sanitizer_cov_trace_pc_guard_init \
	$(patsubst %,--defsym=__sanitizer_weak_hook_%=coverage_ignore_strings, \
		memcmp memmem strcasecmp strcasestr strcmp strncasecmp strncmp strstr)

$(BUILD)/fuzzer: $(call objects,$(wildcard fuzz/*.c tests/stress/ops/*.c) \
		$(filter-out %/main.c %/options.c,$(wildcard tests/stress/*.c))) $(LIB)
	$(CC) $(ALL_LDFLAGS) -fsanitize=fuzzer $(filter %.o,$^) $(LIB) $(STRESS_LIBS) $(LIB_LIBS) \
		$(FUZZ_HOOKS:%=-Wl$(comma)%) -o $@
