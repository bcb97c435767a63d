# The suites of local.h, future.h and algorithm.h that need more than mk/check.mk gives them.

$(addprefix $(BUILD)/tests/core/,local_storage sorting): LINK_FLAGS += -Wl,--wrap=posix_memalign
$(BUILD)/tests/core/sorting: LINK_FLAGS += -Wl,--wrap=lp_for_sized
$(BUILD)/tests/core/default_options: LINK_FLAGS += -Wl,--wrap=lp__tracking_prepare
