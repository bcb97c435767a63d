# Line and branch coverage of src/ by the Check suites (docs/verification.md).

PACKAGES += gcovr

COVERAGE := $(BUILD)/coverage
COVERAGE_FLAGS := -O1 --coverage -fprofile-update=atomic

.PHONY: coverage

# A test that limits the size of files would otherwise die of writing its counts.
coverage: ## Measure how much of src/ the Check suites run (with gcc)
	@find $(COVERAGE) -name '*.gcda' -delete 2>/dev/null || true
	@trap '' XFSZ; $(MAKE) BUILD=$(COVERAGE) COVERING=1 LDFLAGS=--coverage test
	gcovr --root . --filter src/ --exclude-throw-branches --print-summary \
		--html-details $(COVERAGE)/index.html $(COVERAGE)/obj/src

ifeq ($(COVERING),1)
$(BUILD)/obj/src/%: FILE_FLAGS += $(COVERAGE_FLAGS)
endif
