/* Start-up, symbol look-up, error names, fork and exit. */
#include "sim.h"

#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* ---- Entry points ---- */

#define CALL(name, version, symbol)                                                                \
    _Static_assert(_Generic(&(symbol), PFN_##name##_v##version : 1, default : 0), #symbol);
#define LATER(name, version, symbol)                                                               \
    _Static_assert(_Generic(&(symbol), PFN_##name##_v##version : 1, default : 0), #symbol);
#include "calls.def"

#define OLD_ABI "abi", "this is an old form of the call"
#define NOT_SHARED "context", "only the primary context is shared with the application"
#define RESETS "context", "it destroys the application's resources"
#define SETS_FLAGS "context", "it replaces the application's flags"
#define WAITS_FOR_ALL "stream", "it waits for the application's work too"
#define STREAM_0 "stream", "it uses stream 0"

static CUresult trap(const char *name, const char *rule, const char *why) {
    __attribute__((cleanup(leave))) CUresult entered = enter(CALL_TRAP, 0);
    self.call = name;
    TRY(entered);
    return REFUSE(CUDA_ERROR_NOT_SUPPORTED, rule, "%s", why);
}

/* The assembler's name gets past cuda.h's macros and prototypes. */
#define TRAP(name, version, symbol, why)                                                           \
    __attribute__((visibility("default"))) CUresult trap_##symbol(void) __asm__(#symbol);          \
    CUresult trap_##symbol(void) {                                                                 \
        return trap(#name, why);                                                                   \
    }
#include "calls.def"

typedef void any_function(void);

/* It starts with one row for each enum call. */
static const struct entry_point {
    const char *name;
    int version;
    any_function *function;
} entry_points[] = {
#define CALL(name, version, symbol) {#name, version, (any_function *)(symbol)},
#include "calls.def"
#define LATER(name, version, symbol) {#name, version, (any_function *)(symbol)},
#define TRAP(name, version, symbol, why) {#name, version, (any_function *)trap_##symbol},
#include "calls.def"
};

bool find_call(const char *name, enum call *out) {
    *out = CALL_ANY;
    for (enum call call = 0; name && call < CALL_TRAP; call++)
        if (strcmp(entry_points[call].name, name) == 0)
            *out = call;
    if (!name || *out != CALL_ANY)
        return true;
    flag("usage", "the simulator has no call named %s", name);
    return false;
}

const char *call_name(enum call call) {
    return call == CALL_TRAP ? "a forbidden call" : entry_points[call].name;
}

int call_version(enum call call) {
    return call == CALL_TRAP ? 0 : entry_points[call].version;
}

static bool is_listed(const char *list, const char *name) {
    while (*list) {
        size_t length = strcspn(list, ":");
        if (length == strlen(name) && strncmp(list, name, length) == 0)
            return true;
        list += length + (list[length] == ':');
    }
    return false;
}

CUresult cuGetProcAddress_v2(const char *name, void **out, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    ENTER(cuGetProcAddress, 0);
    REQUIRE(name && out && version <= sim.config.driver_version);
    if (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "abi", "it asks for per-thread streams");
    struct entry_point best = {0};
    CUdriverProcAddressQueryResult lack = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    for (const struct entry_point *at = entry_points; at < entry_points + COUNT_OF(entry_points);
         at++) {
        if (strcmp(at->name, name) != 0 || at->version > sim.config.driver_version ||
            is_listed(sim.config.missing, name) || (sim.config.no_graphs && is_graph_call(name)))
            continue;
        lack = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
        if (at->version <= version && at->version > best.version)
            best = *at;
    }
    memcpy(out, &best.function, sizeof *out);
    if (status)
        *status = best.function ? CU_GET_PROC_ADDRESS_SUCCESS : lack;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **out, int version, cuuint64_t flags) {
    return cuGetProcAddress_v2(name, out, version, flags, NULL);
}

CUresult cuDriverGetVersion(int *version) {
    ENTER(cuDriverGetVersion, 0);
    REQUIRE(version);
    *version = sim.config.driver_version;
    return CUDA_SUCCESS;
}

/* ---- Error names ---- */

#define NAMED(result) [result] = #result
#define ERROR(name) NAMED(CUDA_ERROR_##name)
static const char *const error_names[] = {
    NAMED(CUDA_SUCCESS),
    ERROR(INVALID_VALUE),
    ERROR(OUT_OF_MEMORY),
    ERROR(NOT_INITIALIZED),
    ERROR(DEINITIALIZED),
    ERROR(PROFILER_DISABLED),
    ERROR(PROFILER_NOT_INITIALIZED),
    ERROR(PROFILER_ALREADY_STARTED),
    ERROR(PROFILER_ALREADY_STOPPED),
    ERROR(STUB_LIBRARY),
    ERROR(CALL_REQUIRES_NEWER_DRIVER),
    ERROR(DEVICE_UNAVAILABLE),
    ERROR(NO_DEVICE),
    ERROR(INVALID_DEVICE),
    ERROR(DEVICE_NOT_LICENSED),
    ERROR(INVALID_IMAGE),
    ERROR(INVALID_CONTEXT),
    ERROR(CONTEXT_ALREADY_CURRENT),
    ERROR(MAP_FAILED),
    ERROR(UNMAP_FAILED),
    ERROR(ARRAY_IS_MAPPED),
    ERROR(ALREADY_MAPPED),
    ERROR(NO_BINARY_FOR_GPU),
    ERROR(ALREADY_ACQUIRED),
    ERROR(NOT_MAPPED),
    ERROR(NOT_MAPPED_AS_ARRAY),
    ERROR(NOT_MAPPED_AS_POINTER),
    ERROR(ECC_UNCORRECTABLE),
    ERROR(UNSUPPORTED_LIMIT),
    ERROR(CONTEXT_ALREADY_IN_USE),
    ERROR(PEER_ACCESS_UNSUPPORTED),
    ERROR(INVALID_PTX),
    ERROR(INVALID_GRAPHICS_CONTEXT),
    ERROR(NVLINK_UNCORRECTABLE),
    ERROR(JIT_COMPILER_NOT_FOUND),
    ERROR(UNSUPPORTED_PTX_VERSION),
    ERROR(JIT_COMPILATION_DISABLED),
    ERROR(UNSUPPORTED_EXEC_AFFINITY),
    ERROR(UNSUPPORTED_DEVSIDE_SYNC),
    ERROR(CONTAINED),
    ERROR(INVALID_SOURCE),
    ERROR(FILE_NOT_FOUND),
    ERROR(SHARED_OBJECT_SYMBOL_NOT_FOUND),
    ERROR(SHARED_OBJECT_INIT_FAILED),
    ERROR(OPERATING_SYSTEM),
    ERROR(INVALID_HANDLE),
    ERROR(ILLEGAL_STATE),
    ERROR(LOSSY_QUERY),
    ERROR(NOT_FOUND),
    ERROR(NOT_READY),
    ERROR(ILLEGAL_ADDRESS),
    ERROR(LAUNCH_OUT_OF_RESOURCES),
    ERROR(LAUNCH_TIMEOUT),
    ERROR(LAUNCH_INCOMPATIBLE_TEXTURING),
    ERROR(PEER_ACCESS_ALREADY_ENABLED),
    ERROR(PEER_ACCESS_NOT_ENABLED),
    ERROR(PRIMARY_CONTEXT_ACTIVE),
    ERROR(CONTEXT_IS_DESTROYED),
    ERROR(ASSERT),
    ERROR(TOO_MANY_PEERS),
    ERROR(HOST_MEMORY_ALREADY_REGISTERED),
    ERROR(HOST_MEMORY_NOT_REGISTERED),
    ERROR(HARDWARE_STACK_ERROR),
    ERROR(ILLEGAL_INSTRUCTION),
    ERROR(MISALIGNED_ADDRESS),
    ERROR(INVALID_ADDRESS_SPACE),
    ERROR(INVALID_PC),
    ERROR(LAUNCH_FAILED),
    ERROR(COOPERATIVE_LAUNCH_TOO_LARGE),
    ERROR(TENSOR_MEMORY_LEAK),
    ERROR(NOT_PERMITTED),
    ERROR(NOT_SUPPORTED),
    ERROR(SYSTEM_NOT_READY),
    ERROR(SYSTEM_DRIVER_MISMATCH),
    ERROR(COMPAT_NOT_SUPPORTED_ON_DEVICE),
    ERROR(MPS_CONNECTION_FAILED),
    ERROR(MPS_RPC_FAILURE),
    ERROR(MPS_SERVER_NOT_READY),
    ERROR(MPS_MAX_CLIENTS_REACHED),
    ERROR(MPS_MAX_CONNECTIONS_REACHED),
    ERROR(MPS_CLIENT_TERMINATED),
    ERROR(CDP_NOT_SUPPORTED),
    ERROR(CDP_VERSION_MISMATCH),
    ERROR(STREAM_CAPTURE_UNSUPPORTED),
    ERROR(STREAM_CAPTURE_INVALIDATED),
    ERROR(STREAM_CAPTURE_MERGE),
    ERROR(STREAM_CAPTURE_UNMATCHED),
    ERROR(STREAM_CAPTURE_UNJOINED),
    ERROR(STREAM_CAPTURE_ISOLATION),
    ERROR(STREAM_CAPTURE_IMPLICIT),
    ERROR(CAPTURED_EVENT),
    ERROR(STREAM_CAPTURE_WRONG_THREAD),
    ERROR(TIMEOUT),
    ERROR(GRAPH_EXEC_UPDATE_FAILURE),
    ERROR(EXTERNAL_DEVICE),
    ERROR(INVALID_CLUSTER_SIZE),
    ERROR(FUNCTION_NOT_LOADED),
    ERROR(INVALID_RESOURCE_TYPE),
    ERROR(INVALID_RESOURCE_CONFIGURATION),
    ERROR(KEY_ROTATION),
    ERROR(UNKNOWN),
};

static CUresult name_error(CUresult error, const char **out) {
    REQUIRE(out);
    *out = (size_t)error < COUNT_OF(error_names) ? error_names[error] : NULL;
    return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult error, const char **out) {
    ENTER(cuGetErrorName, 0);
    return name_error(error, out);
}

CUresult cuGetErrorString(CUresult error, const char **out) {
    ENTER(cuGetErrorString, 0);
    return name_error(error, out);
}

/* ---- The life of the process ---- */

/* Registered by cuInit, so it runs before the exit handlers that were registered earlier. */
static void shut_down(void) {
    lock();
    sim.exiting |= sim.initialized && !sim.config.exits_late;
    announce_change();
    unlock();
}

static void register_shut_down(void) {
    atexit(shut_down);
}

static void load_kernel_libraries(void) {
    const char *variable = getenv("CUDASIM_KERNELS");
    char *paths = strdup(variable ? variable : ""), *rest = paths;
    for (const char *path; (path = strsep(&rest, ":"));) {
        if (*path && !dlopen(path, RTLD_NOW)) {
            fprintf(stderr, "cudasim: CUDASIM_KERNELS: %s\n", dlerror());
            _exit(CUDASIM_EXIT_STATUS);
        }
    }
    free(paths);
}

CUresult cuInit(unsigned flags) {
    static pthread_once_t loaded = PTHREAD_ONCE_INIT, registered = PTHREAD_ONCE_INIT;
    pthread_once(&loaded, load_kernel_libraries);
    pthread_once(&registered, register_shut_down);
    ENTER(cuInit, 0);
    REQUIRE(flags == 0);
    if (sim.config.profile == CUDASIM_NOT_READY)
        return CUDA_ERROR_SYSTEM_NOT_READY;
    if (sim.config.profile == CUDASIM_MISMATCH)
        return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    if (sim.config.profile == CUDASIM_NO_DEVICE || sim.visible_count == 0)
        return CUDA_ERROR_NO_DEVICE;
    sim.initialized = true;
    return CUDA_SUCCESS;
}

static void start_child(void) {
    sim.forked = sim.initialized;
    sim.violations = (struct text){0};
    renew_lock();
    renew_engine();
    unlock();
}

__attribute__((constructor)) static void start_process(void) {
    renew_lock();
    renew_engine();
    pthread_atfork(lock_for_fork, unlock, start_child);
}

/* A program that knows nothing of the simulator learns of its mistakes by its exit status. */
__attribute__((destructor)) static void judge_process(void) {
    static struct text leaks;
    lock();
    stop_idle_threads();
    if (!sim.under_test && !sim.forked && sim.config.fail_on_leaks)
        list_leaks(&leaks);
    bool failed = !sim.under_test && (sim.violations.length || leaks.length);
    unlock();
    if (failed) {
        fprintf(stderr, "cudasim: the program misused the driver\n%s", leaks.bytes);
        fflush(NULL);
        _exit(CUDASIM_EXIT_STATUS);
    }
}
