# The model checks and the planted faults (docs/verification.md). Each file in tests/model/ is one
# program.

PACKAGES += relacy-dev python3

MODELS ?= $(basename $(notdir $(wildcard tests/model/*.cpp)))
MUTANTS ?=

MODEL_CHECKER := $(call objects,$(wildcard tests/model/checker/*.cpp))

.PHONY: model model-short mutants

model: ## Check src/queue/ under a weak memory model (MODELS="deque idle" picks some)
model-short: ## The same with smaller bounds
model-short: MODEL_ARGS := --short
model model-short: $(addprefix $(BUILD)/model/,$(MODELS))
	@for program in $^; do $$program $(MODEL_ARGS) || exit; done

mutants: | $(filter setup,$(MAKECMDGOALS)) ## Plant faults one at a time, and see that a check catches each (MUTANTS=word picks some)
	@CC='$(CC)' CXX='$(CXX)' HWLOC=$(HWLOC) python3 -B tests/mutants $(BUILD)/mutants $(MUTANTS)

# Relacy jumps between stacks, which neither the sanitizers nor a fortified longjmp allow.
$(BUILD)/obj/tests/model/%: FILE_FLAGS += -iquote tests -DLP_MODEL_HEADER='"model/checker/atomic.h"' \
	-O1 -g0 -fno-sanitize=all -U_FORTIFY_SOURCE

$(BUILD)/model/%: $(BUILD)/obj/tests/model/%.cpp.o $(MODEL_CHECKER)
	@mkdir -p $(@D)
	$(CXX) $(LDFLAGS) $^ -o $@
