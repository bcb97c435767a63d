# The Python wheel with the drop-ins, and its tests. docs/nanothread.md is the manual.

# An old compiler and C library from conda-forge, so that the wheel runs wherever Dr.Jit's do.
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
WHEEL_WORK := $(BUILD)/wheel
WHEEL_MACHINE := $(shell uname -m)
WHEEL_SUBDIR := linux-$(patsubst x86_64,64,$(WHEEL_MACHINE))
WHEEL_COMPILER := $(abspath $(WHEEL_WORK))/toolchain/bin/$(WHEEL_MACHINE)-conda-linux-gnu
WHEEL_TOOLS := $(abspath $(WHEEL_WORK))/tools/bin
WHEEL_PLATFORM := manylinux_2_17_$(WHEEL_MACHINE)
WHEELS := $(BUILD)/dist

.PHONY: wheel test-wheel test-wheel-apps

$(WHEEL_WORK)/toolchain.installed:
	@test -n '$(CONDA)' || { echo '`make wheel` needs micromamba, mamba or conda (CONDA=PATH names' \
		'one). `pip wheel .` needs none, and builds a wheel for systems like this one.' >&2; exit 1; }
	rm -rf $(@:.installed=)
	'$(CONDA)' create --quiet --yes --prefix $(abspath $(@:.installed=)) --override-channels \
		--channel conda-forge gxx_$(WHEEL_SUBDIR)=10 sysroot_$(WHEEL_SUBDIR)=2.17
	@touch $@

$(WHEEL_WORK)/tools.installed: | $(filter setup,$(MAKECMDGOALS))
	$(PYTHON) -m venv --clear $(@:.installed=)
	$(WHEEL_TOOLS)/pip install --quiet --disable-pip-version-check --no-compile auditwheel patchelf
	@touch $@

# The two C++ options keep to what libstdc++ 4.8 has. The compiler adds its own folder as a run path.
# auditwheel gives the wheel its platform, and fails if a library needs more than that has.
wheel: $(WHEEL_WORK)/toolchain.installed $(WHEEL_WORK)/tools.installed ## Build build/dist/libpool-*.whl for Mitsuba's users (needs conda, mamba or micromamba)
	rm -rf $(WHEEL_WORK)/nanothread $(WHEEL_WORK)/*.whl $(WHEELS)/libpool-*.whl
	$(MAKE) BUILD=$(WHEEL_WORK) CC=$(WHEEL_COMPILER)-gcc CXX=$(WHEEL_COMPILER)-g++ HWLOC=0 SANITIZE= \
		TESTING= CPPFLAGS= LDFLAGS= \
		CFLAGS='-O2 -Werror=implicit-function-declaration -Wno-missing-field-initializers' \
		CXXFLAGS='-O2 -fno-sized-deallocation -D_GLIBCXX_USE_CXX11_ABI=0' nanothread
	$(WHEEL_TOOLS)/patchelf --remove-rpath $(WHEEL_WORK)/nanothread/*/libnanothread.so
	$(PYTHON) -B packaging/wheel_backend.py $(WHEEL_WORK) $(WHEEL_WORK)
	PATH='$(WHEEL_TOOLS)':"$$PATH" auditwheel repair --plat $(WHEEL_PLATFORM) --only-plat \
		--wheel-dir $(WHEELS) $(WHEEL_WORK)/*.whl 2> $(WHEEL_WORK)/audit.log || \
		{ cat $(WHEEL_WORK)/audit.log >&2; exit 1; }
	@ls $(WHEELS)/libpool-*.whl

# Without conda, the tests take the wheel that pip builds from git, and skip the one of portability.
WHEEL_TESTS = PYTHONPATH=tests/mitsuba $(MITSUBA)/bin/python -B tests/wheel/$(1).py \
	--launcher $(LAUNCHER) $(if $(CONDA),--wheel $(WHEELS)/libpool-*.whl) $(WHEEL_ARGS)
WHEEL_IF_POSSIBLE := $(if $(filter test-wheel%,$(MAKECMDGOALS)),$(if $(CONDA),wheel))

test-wheel: $(WHEEL_IF_POSSIBLE) nanothread $(MITSUBA)/installed ## Install the wheel in fresh environments, and render with it (MITSUBA_VERSION=3.3.0)
	$(call WHEEL_TESTS,installs)

test-wheel-apps: $(WHEEL_IF_POSSIBLE) nanothread $(MITSUBA)/installed ## Run Jupyter and Sionna RT on the wheel
	$(call WHEEL_TESTS,applications)
