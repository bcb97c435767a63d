# The path tracer on many processes (docs/clusters.md). Only this example links MPI.
include mk/cudasim.mk

CI_PACKAGES += libopenmpi-dev openmpi-bin

MPI_PACKAGE ?= ompi-c
MPIRUN ?= $(firstword $(shell command -v mpirun.openmpi) mpirun)
MPI_INCLUDES = $(patsubst -I%,%,$(shell pkg-config --silence-errors --cflags-only-I $(MPI_PACKAGE)))
MPI_HEADER = $(firstword $(wildcard $(MPI_INCLUDES:%=%/mpi.h)) /usr/include/mpi.h)
RENDER_MPI := $(BUILD)/render-mpi
MPI_SIM_KERNEL := $(BUILD)/tests/render/support/kernel.kernels.so

$(BUILD)/tests/core/shared_nodes: LINK_FLAGS += \
	-Wl,--wrap=lp__process_cpus,--wrap=lp__widest_cpus,--wrap=lp__cpu_quota,--wrap=lp__thread_bind

.PHONY: render-mpi test-mpi needs-mpi

needs-mpi:
	@pkg-config --exists $(MPI_PACKAGE) || \
		{ echo 'This needs MPI; `make ci-setup` installs Open MPI, or set MPI_PACKAGE.' >&2; exit 1; }

$(call objects,examples/mpi/main.c): FILE_FLAGS += $(MPI_INCLUDES:%=-isystem %)
$(call objects,examples/mpi/main.c): | needs-mpi

$(RENDER_MPI): $(call objects,examples/mpi/main.c $(filter-out %/main.c,$(wildcard examples/render/*.c))) \
		$(if $(HAVE_CUDA),$(call cuda_images,examples/render/kernel.cu)) $(LIB)
	$(CC) $(ALL_LDFLAGS) $(filter %.o,$^) $(RENDER_LIBS) $(JEMALLOC_LIBS) \
		$$(pkg-config --libs $(MPI_PACKAGE)) -o $@

render-mpi: $(RENDER_MPI) ## Build the path tracer for MPI, build/render-mpi (MPI_PACKAGE: a pkg-config name)

test-mpi: needs-mpi needs-cuda-toolkit $(if $(HAVE_CUDA),$(RENDER_MPI) $(BUILD)/render $(MPI_SIM_KERNEL)) ## Compare 4 ranks of Open MPI, on simulated GPUs, with one process
	@$(call on_cudasim,$(MPI_SIM_KERNEL)) tests/mpi/check-ranks $(MPIRUN) $(RENDER_MPI) $(BUILD)/render
