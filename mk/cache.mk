# The module cache (docs/gpus.md), and the fuzzer for its entries.

$(BUILD)/tests/cuda/module_cache: LINK_FLAGS += -Wl,--wrap=write,--wrap=renameat

.PHONY: fuzz-cache

fuzz: fuzz-cache

$(BUILD)/fuzz-cache/fuzzer: fuzz/cache/entry.c $(addprefix src/cuda/module/,image.c image.h \
		entry.c entry.h sha256.c sha256.h)
	@mkdir -p $(@D)/corpus
	$(FUZZ_CC) -std=c11 $(ALL_CPPFLAGS) $(WARNINGS) -O1 -g -fsanitize=fuzzer,address,undefined \
		-fno-sanitize-recover=all $(filter %.c,$^) -o $@

fuzz-cache: $(BUILD)/fuzz-cache/fuzzer ## Fuzz the module cache's entry reader under ASan+UBSan (needs clang; FUZZ_SECONDS)
	$< -max_total_time=$(FUZZ_SECONDS) -max_len=512 -len_control=0 -print_final_stats=1 \
		-artifact_prefix=$(<D)/ $(FUZZ_ARGS) $(<D)/corpus
