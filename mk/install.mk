# The shared library, installation and the source archive, with their tests. docs/installing.md is
# the manual.
include mk/cudasim.mk

PREFIX ?= /usr/local
LIBDIR ?= lib

version_part = $(shell awk '$$2 == "LP_VERSION_$(1)" { print $$3 }' include/pool/pool.h)
VERSION := $(call version_part,MAJOR).$(call version_part,MINOR).$(call version_part,PATCH)
SONAME := libpool.so.$(firstword $(subst ., ,$(VERSION)))
# Under this name only, so that `-L build -lpool` keeps meaning the static library.
SHARED_LIB := $(BUILD)/libpool.so.$(VERSION)
DIST := $(BUILD)/libpool-$(VERSION).tar.gz

.PHONY: install uninstall dist ci-setup test-install test-docs test-symbols update-symbols

$(SHARED_LIB): $(LIB) packaging/libpool.map
	$(CC) -shared $(ALL_LDFLAGS) -Wl,-soname,$(SONAME) -Wl,--version-script,packaging/libpool.map \
		-Wl,-Bsymbolic-functions $(if $(SANITIZE),,-Wl$(comma)-z$(comma)defs) \
		-Wl,--whole-archive $(LIB) -Wl,--no-whole-archive $(LIB_LIBS) -o $@

# $(call quoted,TEXT) is one word for the shell, and $(call passing,NAMES) an environment for it.
quoted = '$(subst ','\'',$(1))'
passing = $(foreach name,$(1),$(name)=$(call quoted,$($(name))))

STATIC_LIBS = $(strip $(LIB_LIBS) -pthread $(filter -fsanitize=%,$(SANITIZE_FLAGS)))
INSTALL_FILES = $(call passing,PREFIX LIBDIR DESTDIR VERSION SONAME STATIC_LIBS LIB SHARED_LIB \
	NANOTHREADS PYTHON_PACKAGE LAUNCHER) packaging/install-files

install: all nanothread ## Install libraries, headers, drop-ins and launcher (variables: PREFIX, LIBDIR, DESTDIR)
	@$(INSTALL_FILES) install

uninstall: ## Remove what `make install` wrote, given the same variables
	@$(INSTALL_FILES) uninstall

# git gives each file the commit's time and no owner. The options override the user's settings.
dist: ## Pack the last commit as build/libpool-VERSION.tar.gz
	@test -e .git || { echo '`make dist` needs a git checkout.' >&2; exit 1; }
	@git diff --quiet HEAD || echo 'Warning: the archive leaves out your uncommitted changes.' >&2
	@mkdir -p $(BUILD)
	git -c tar.umask=022 -c core.autocrlf=false -c core.eol=lf -c core.attributesFile=/dev/null \
		-c tar.tar.gz.command='gzip -cn9' archive --prefix=libpool-$(VERSION)/ -o $(DIST) HEAD

# ---- Tests ----

CI_PACKAGES += libclang-rt-dev cmake git python3-dev

ci-setup: ## Install the further packages that .ci/run needs
	@scripts/install-packages $(sort $(CI_PACKAGES))

test-install: dist ## Install the last commit from its archive and from git, and build programs on it
	@tests/install/check-install $(DIST) $(VERSION)

PYTHON_INCLUDE = $(shell python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')
$(call objects,tests/install/consumer/extension.c): FILE_FLAGS += -isystem $(PYTHON_INCLUDE)

DOCS ?= README.md $(wildcard docs/*.md)
DOCS_KERNELS := $(addprefix $(BUILD)/gpu/tests/cudasim/kernels.,ptx cubin fatbin)

test-docs: $(LIB) $(if $(HAVE_CUDA),$(CUDASIM_PLUGIN) $(DOCS_KERNELS),cuda-skipped) ## Check the docs' links and index, and run their programs (DOCS=FILE picks a page)
	@python3 -B tests/install/check_references.py $(DOCS)
	@$(call passing,CC CXX) LIBS='$(abspath $(LIB)) $(STATIC_LIBS)' $(if $(HAVE_CUDA), \
		$(call on_cudasim,$(CUDASIM_PLUGIN)) KERNELS='$(abspath $(DOCS_KERNELS))' \
		DRIVER='$(CUDA_FLAGS) $(CUDASIM_LIBS)') tests/install/check-docs $(DOCS)

$(BUILD)/symbols.txt: $(SHARED_LIB)
	nm --dynamic --defined-only --portability $< | awk '$$2 != "A" { print $$1 }' | LC_ALL=C sort > $@

test-symbols: $(BUILD)/symbols.txt ## Compare the exports of libpool.so with packaging/symbols.txt
	@diff -u packaging/symbols.txt $< || { \
		echo 'The exports have changed. If a call was added, run `make update-symbols`.' >&2; exit 1; }
	@! sed -nE 's/^LP_API [^(]*\b(lp_\w+)\(.*/\1/p' include/pool/* | grep -vxFe "$$(sed 's/@.*//' $<)" || { \
		echo 'These calls are declared, but not exported.' >&2; exit 1; }
	@echo "$$(wc -l < $<) exports, as listed"

update-symbols: $(BUILD)/symbols.txt ## Rewrite packaging/symbols.txt after adding a public call
	cp $< packaging/symbols.txt
