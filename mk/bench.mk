# The benchmarks. Each library in bench/libraries/ is one program, linked once for each allocator.

PACKAGES += libbenchmark-dev libjemalloc-dev python3

BENCH := $(BUILD)/bench
BENCH_ARGS ?=
BENCH_PEERS := $(abspath $(BENCH)/peers)
BENCH_DRJIT := $(BENCH_PEERS)/python/drjit
BENCH_INCLUDES := -iquote bench -isystem $(BENCH_PEERS)/taskflow/include -isystem $(BENCH_DRJIT)/include
BENCH_HARNESS := $(call objects,$(wildcard bench/harness/*.c bench/harness/*.cpp))
BENCH_OBJ := $(BUILD)/obj/bench/libraries
BENCH_RUN := python3 -B bench/driver $(BUILD)

# The loop flags give a trivial loop the same speed in every program, whichever compiler built it.
BENCH_FLAGS := $(BENCH_INCLUDES) -O3 -DNDEBUG -falign-loops=64 -fno-unroll-loops

# $(call bench_programs,NAMES)
bench_programs = $(foreach malloc,jemalloc glibc,$(addprefix $(BENCH)/$(malloc)/,$(1)))

# $(call bench_if,NAME,COMPILER,HEADER) is NAME if the compiler finds the header.
bench_if = $(shell $(2) $(BENCH_INCLUDES) -M -include $(3) /dev/null >/dev/null 2>&1 && echo $(1))

# Looking for peers takes time, and must follow bench-setup, so it is left to a make of its own.
ifneq ($(filter bench-programs,$(MAKECMDGOALS)),)
BENCH_FOUND := libpool \
	$(call bench_if,onetbb,$(CXX) -x c++,oneapi/tbb/version.h) \
	$(call bench_if,taskflow taskflow-pool,$(CXX) -x c++ -std=c++20,taskflow/core/task_group.hpp) \
	$(call bench_if,libgomp,gcc -x c -fopenmp,omp.h) \
	$(call bench_if,libomp,clang -x c -fopenmp=libomp,omp.h) \
	$(call bench_if,pthreadpool,$(CC) -x c,pthreadpool.h) \
	$(if $(wildcard $(BENCH_DRJIT)/libnanothread.so),nanothread)
endif

.PHONY: bench bench-smoke bench-memory bench-blocking bench-setup bench-programs

bench: | $(filter setup bench-setup,$(MAKECMDGOALS)) ## Time libpool and its peers (BENCH_ARGS="--threads 2,64"; --help lists more)
	@$(MAKE) bench-programs
	@$(BENCH_RUN) $(BENCH_ARGS)

bench-smoke: $(BENCH)/jemalloc/memory $(BENCH)/jemalloc/blocking | $(filter bench-setup,$(MAKECMDGOALS)) ## Run each benchmark once, only to check its result
	@$(MAKE) bench-programs
	@$(BENCH_RUN) --smoke $(BENCH_ARGS)
	@$< 1000 >/dev/null
	@$(BENCH)/jemalloc/blocking 2 >/dev/null

bench-memory: $(call bench_programs,memory) ## Measure the memory and time of 1 and 10 million pending tasks
	@for program in $^; do echo "$$program:"; $$program || exit; done

bench-blocking: $(BENCH)/jemalloc/blocking ## Measure how much of a pool computes while some tiles wait
	@$<

bench-setup: | $(filter setup,$(MAKECMDGOALS)) ## Install or fetch the peers that `make bench` compares with
	@scripts/install-packages libbenchmark-dev libjemalloc-dev libtbb-dev libomp-dev \
		libpthreadpool-dev clang python3-venv
	@bench/fetch-peers $(BENCH_PEERS)

bench-programs: $(call bench_programs,$(BENCH_FOUND)) $(if $(filter nanothread,$(BENCH_FOUND)),nanothread)
	@:

$(BUILD)/obj/bench/%: FILE_FLAGS += $(BENCH_FLAGS)
$(BENCH_OBJ)/taskflow%: FILE_FLAGS += -std=c++20

$(BENCH_OBJ)/taskflow-pool.o: bench/libraries/taskflow.cpp $(BUILD)/flags
	@mkdir -p $(@D)
	$(CXX) $(ALL_CPPFLAGS) $(ALL_CXXFLAGS) $(FILE_FLAGS) -DTF_ENABLE_TASK_POOL -MMD -MP -c $< -o $@

# Each OpenMP runtime is at its best with its own compiler.
$(BENCH_OBJ)/libgomp.o: BENCH_OPENMP := gcc -fopenmp
$(BENCH_OBJ)/libomp.o: BENCH_OPENMP := clang -fopenmp=libomp
$(BENCH_OBJ)/libgomp.o $(BENCH_OBJ)/libomp.o: bench/libraries/openmp.c $(BUILD)/flags
	@mkdir -p $(@D)
	$(BENCH_OPENMP) $(ALL_CPPFLAGS) $(ALL_CFLAGS) $(FILE_FLAGS) -MMD -MP -c $< -o $@

BENCH_LINKER = $(CXX)
$(BENCH)/jemalloc/%: BENCH_MALLOC := $(JEMALLOC_LIBS)
$(call bench_programs,libpool): $(BENCH_OBJ)/libpool.c.o $(BENCH_OBJ)/libpool_algorithms.cpp.o $(LIB)
$(call bench_programs,libpool): BENCH_LIBS = $(LIB_LIBS)
$(call bench_programs,onetbb): $(BENCH_OBJ)/onetbb.cpp.o
$(call bench_programs,onetbb): BENCH_LIBS = -ltbb
$(call bench_programs,taskflow): $(BENCH_OBJ)/taskflow.cpp.o
$(call bench_programs,taskflow-pool): $(BENCH_OBJ)/taskflow-pool.o
$(call bench_programs,libgomp): $(BENCH_OBJ)/libgomp.o
$(call bench_programs,libgomp): BENCH_LINKER = g++ -fopenmp
$(call bench_programs,libomp): $(BENCH_OBJ)/libomp.o
$(call bench_programs,libomp): BENCH_LINKER = clang++ -fopenmp=libomp
$(call bench_programs,pthreadpool): $(BENCH_OBJ)/pthreadpool.c.o
$(call bench_programs,pthreadpool): BENCH_LIBS = -lpthreadpool
$(call bench_programs,nanothread): $(BENCH_OBJ)/nanothread.c.o
$(call bench_programs,nanothread): BENCH_LIBS = -L$(BENCH_DRJIT) -Wl,-rpath,$(BENCH_DRJIT) -lnanothread -ldl

$(call bench_programs,libpool onetbb taskflow taskflow-pool libgomp libomp pthreadpool nanothread): $(BENCH_HARNESS)
	@mkdir -p $(@D)
	$(BENCH_LINKER) $(ALL_LDFLAGS) $^ $(BENCH_MALLOC) $(BENCH_LIBS) -lbenchmark -o $@

$(call bench_programs,memory): $(call objects,bench/memory.c) $(LIB)
$(call bench_programs,blocking): $(call objects,bench/blocking.c) $(LIB)
$(call bench_programs,memory blocking):
	@mkdir -p $(@D)
	$(CC) $(ALL_LDFLAGS) $^ $(BENCH_MALLOC) $(LIB_LIBS) -o $@
