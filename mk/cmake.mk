# The test of CMakeLists.txt.

.PHONY: test-cmake

test-cmake: $(BUILD)/symbols.txt ## Use CMakeLists.txt from a C project, and compare its exports with make's
	@tests/cmake/check-subproject $< $(VERSION)
