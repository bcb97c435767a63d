/* NVTX has no library to link. Each user loads the profiler's, and hands it tables of pointers to
 * fill with its functions. tests/cuda/support/profiler.c checks ours against NVIDIA's header. */
#include "cuda/driver/nvtx.h"

#include "base/atomic.h"
#include "cuda/driver/system.h"

#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

enum { NVTX_VERSION = 3, CALLBACKS_EXPORT = 1, VERSION_EXPORT = 3 };
enum { MODULES = 7, CORE_MODULE = 1, MOST_FUNCTIONS = 16, RANGE_PUSH = 9, RANGE_POP = 11 };

/* Written once, while the profiler attaches. Entry 0 of each is unused, and a NULL ends a table. */
static lp__any_fn *functions[MODULES][MOST_FUNCTIONS];
static lp__any_fn **tables[MODULES][MOST_FUNCTIONS + 1];

static int get_table(unsigned module, lp__any_fn ****table, unsigned *size) {
    static const unsigned sizes[MODULES] = {0, 16, 9, 15, 7, 16, 7};
    if (module == 0 || module >= MODULES)
        return 0;
    for (unsigned i = 1; i < sizes[module]; i++)
        tables[module][i] = &functions[module][i];
    if (table)
        *table = tables[module];
    if (size)
        *size = sizes[module];
    return 1;
}

static void ignore_version(uint32_t version) {
    (void)version;
}

static const void *get_export(uint32_t id) {
    static const struct {
        size_t size;
        int (*get_table)(unsigned, lp__any_fn ****, unsigned *);
    } callbacks = {sizeof callbacks, get_table};
    static const struct {
        size_t size;
        uint32_t version, reserved;
        void (*set_version)(uint32_t);
    } version = {sizeof version, NVTX_VERSION, 0, ignore_version};
    if (id == CALLBACKS_EXPORT)
        return &callbacks;
    return id == VERSION_EXPORT ? &version : NULL;
}

static bool attach(void) {
    typedef int start_fn(const void *(*get_export)(uint32_t));
    const char *path = secure_getenv("NVTX_INJECTION64_PATH");
    void *profiler = path && *path ? dlopen(path, RTLD_LAZY) : NULL;
    start_fn *start =
        profiler ? (start_fn *)lp__driver_function(profiler, "InitializeInjectionNvtx2") : NULL;
    return start && start(get_export) && functions[CORE_MODULE][RANGE_PUSH] &&
           functions[CORE_MODULE][RANGE_POP];
}

/* A second caller does not wait for the first, since it may hold the loader's lock. */
bool lp__nvtx_attach(void) {
    static LP_ATOMIC(bool) tried, attached; /* the first caller sets both */
    if (!lp__exchange(&tried, true, LP_RELAXED))
        lp__store(&attached, attach(), LP_RELEASE); /* release: the tables, to the load below. */
    return lp__load(&attached, LP_ACQUIRE);
}

void lp__nvtx_push(const char *text) {
    (void)((int (*)(const char *))functions[CORE_MODULE][RANGE_PUSH])(text);
}

void lp__nvtx_pop(void) {
    (void)((int (*)(void))functions[CORE_MODULE][RANGE_POP])();
}
