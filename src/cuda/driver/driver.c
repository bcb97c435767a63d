/* Finds the driver's calls, and says plainly why there is no GPU if it cannot. */
#include "cuda/driver/driver.h"

#include "base/atomic.h"
#include "base/process.h"
#include "cuda/driver/error.h"
#include "cuda/driver/system.h"

#include <string.h>

#define ERROR_ROW(name, value, kind) {"CUDA_ERROR_" #name, (value), LP_CU_##kind},
static const struct error_row {
    const char *name;
    lp__cu_result result;
    lp__cu_kind kind;
} errors[] = {LP_CU_ERRORS(ERROR_ROW){"a CUDA error", 0, LP_CU_ORDINARY}};

static const struct error_row *find_error(lp__cu_result result) {
    const struct error_row *row = errors;
    while (row->result != result && row->result != 0)
        row++;
    return row;
}

const char *lp__cu_error_name(const lp__cu_driver *driver, lp__cu_result result) {
    const struct error_row *row = find_error(result);
    const char *name = NULL;
    if (row->result == 0 && driver->cuGetErrorName && driver->cuGetErrorName(result, &name) != 0)
        name = NULL;
    return name ? name : row->name;
}

lp__cu_kind lp__cu_error_kind(lp__cu_result result) {
    return find_error(result)->kind;
}

int lp__cu_forked(void) {
    return lp__cuda_fail(LP_ERR_NO_GPU, 0,
                         "no GPU: this process was forked after CUDA had been started");
}

static const char *start_reason(lp__cu_result result) {
    switch (result) {
    case LP_CU_ERROR_STUB_LIBRARY:
        return "libcuda.so.1 is the toolkit's stub, not a driver";
    case LP_CU_ERROR_NO_DEVICE:
        return "the driver finds no device, or CUDA_VISIBLE_DEVICES hides them all";
    case LP_CU_ERROR_NOT_INITIALIZED:
        return "the driver will not start, as in a process forked after CUDA had been started";
    case LP_CU_ERROR_SYSTEM_NOT_READY:
        return "the system is not ready; a service such as the fabric manager may not be running";
    case LP_CU_ERROR_SYSTEM_DRIVER_MISMATCH:
    case LP_CU_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
        return "libcuda.so.1 does not match the kernel's driver";
    default:
        return "the driver failed to start";
    }
}

static int no_start(const lp__cu_driver *driver, lp__cu_result result) {
    return lp__cuda_fail(LP_ERR_NO_GPU, result, "no GPU: %s: %s (%u)", start_reason(result),
                         lp__cu_error_name(driver, result), result);
}

static int lacks(const char *call) {
    return lp__cuda_fail(LP_ERR_NO_GPU, 0,
                         "no GPU: the driver lacks %s; it must support CUDA 11.4 or later", call);
}

/* The cuInit calls that are under way or have succeeded, and the fork epoch of the process that
 * made them. The epoch is stored first; a child reads both as they were at the fork. */
static LP_ATOMIC(unsigned) starts, start_epoch;

static int start(void *library, lp__cu_driver *driver) {
    *driver = (lp__cu_driver){.cuGetErrorName = (lp__cu_result(*)(lp__cu_result, const char **))
                                  lp__driver_function(library, "cuGetErrorName")};
    lp__cu_init_fn *init = (lp__cu_init_fn *)lp__driver_function(library, "cuInit");
    if (!init)
        return lacks("cuInit");
    lp__store(&start_epoch, lp__fork_epoch, LP_SEQ_CST);
    lp__fetch_add(&starts, 1, LP_SEQ_CST);
    lp__cu_result result = init(0);
    if (result == 0)
        return 0;
    lp__fetch_sub(&starts, 1, LP_SEQ_CST);
    return no_start(driver, result);
}

#define CALL_ROW(name, version, parameters) {#name, offsetof(lp__cu_driver, name), (version)},
static const struct call_row {
    const char *name;
    size_t offset;
    int version;
} calls[] = {LP_CU_BASIC_CALLS(CALL_ROW)}, graph_calls[] = {LP_CU_GRAPH_CALLS(CALL_ROW)};

typedef struct finder {
    lp__cu_find_12_fn *since_12;
    lp__cu_find_11_fn *since_11;
} finder;

/* An unknown name gives success and no address, and a version above the driver's gives 1. */
static bool look_up(const finder *find, const struct call_row *call, lp__cu_driver *driver,
                    lp__cu_result *out) {
    void *address = NULL;
    lp__cu_find_result found = 0;
    const uint64_t flags = LP_CU_GET_PROC_ADDRESS_LEGACY_STREAM;
    lp__cu_result result = find->since_12
                               ? find->since_12(call->name, &address, call->version, flags, &found)
                               : find->since_11(call->name, &address, call->version, flags);
    if (result != 0)
        address = NULL;
    memcpy((char *)driver + call->offset, &address, sizeof address);
    *out = result;
    return address != NULL;
}

static int find_call(const finder *find, const struct call_row *call, lp__cu_driver *driver) {
    lp__cu_result result;
    if (look_up(find, call, driver, &result) || call->version > LP_CU_OLDEST_DRIVER)
        return 0;
    bool unknown =
        result == 0 || result == LP_CU_ERROR_INVALID_VALUE || result == LP_CU_ERROR_NOT_FOUND;
    return unknown ? lacks(call->name) : no_start(driver, result);
}

static int find_calls(void *library, lp__cu_driver *driver) {
    finder find = {(lp__cu_find_12_fn *)lp__driver_function(library, "cuGetProcAddress_v2"),
                   (lp__cu_find_11_fn *)lp__driver_function(library, "cuGetProcAddress")};
    if (!find.since_12 && !find.since_11)
        return lacks("cuGetProcAddress");
    int status = 0;
    for (size_t i = 0; i < sizeof calls / sizeof *calls && status == 0; i++)
        status = find_call(&find, &calls[i], driver);
    driver->has_graphs = status == 0;
    lp__cu_result ignored;
    for (size_t i = 0; i < sizeof graph_calls / sizeof *graph_calls && driver->has_graphs; i++)
        driver->has_graphs = look_up(&find, &graph_calls[i], driver, &ignored);
    return status;
}

int lp__cu_load(lp__cu_driver *driver) {
    if (lp__load(&starts, LP_SEQ_CST) && lp__load(&start_epoch, LP_SEQ_CST) != lp__fork_epoch)
        return lp__cu_forked();
    const char *reason = "";
    void *library = lp__driver_open(&reason);
    if (!library)
        return lp__cuda_fail(LP_ERR_NO_GPU, 0, "no GPU: no NVIDIA driver is installed: %s", reason);
    int status = start(library, driver);
    return status ? status : find_calls(library, driver);
}
