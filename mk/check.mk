# The Check suites. Each file in tests/core/ is one program, whose main() is in tests/support/.

PACKAGES += check

CHECK_LIBS = $(shell pkg-config --libs check)
CHECK_MAIN := $(call objects,tests/support/main.c)

CORE_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/core/*.c))
TEST_PROGRAMS += $(CORE_TESTS)

$(BUILD)/obj/tests/%: FILE_FLAGS += -iquote tests

$(CORE_TESTS): $(BUILD)/%: $(BUILD)/obj/%.c.o $(call objects,$(wildcard tests/support/*.c)) $(LIB)
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) $(filter %.o,$^) $(LIB) $(LIB_LIBS) $(CHECK_LIBS) $(LINK_FLAGS) -o $@
