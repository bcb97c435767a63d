/* Loading can take seconds, so no lock is held meanwhile. Threads that race to load a module or to
 * find a kernel each do so, and the first result stays: a release CAS publishes it to the acquire
 * loads of the same pointer. */
#include "cuda/module/module.h"

#include "base/alloc.h"
#include "base/container.h"
#include "base/process.h"
#include "base/sized.h"
#include "cuda/driver/context.h"
#include "cuda/module/image.h"

#include <string.h>

enum { JIT_LOG_SIZE = 7168 }; /* with its heading, it fits a task's message */

/* A module on one device: a handle, or the reason why there will never be one. */
typedef struct lp__loaded {
    lp__cu_module handle;
    lp__cuda_error *error;
    struct lp__loaded *next;
} loaded;

/* A kernel on one device. */
typedef struct binding {
    lp__cu_function function;
    LP_ATOMIC(unsigned) shared_allowed; /* the enqueuing thread raises it; a hint to others */
    bool sizes_known;
    unsigned count;
    uint16_t sizes[];
} binding;

struct lp_cuda_kernel {
    lp_cuda_module *module;
    lp_cuda_kernel *older;
    const char *name;
    LP_ATOMIC(binding *) on[]; /* each device */
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): `users` is written on every launch */
struct lp_cuda_module {
    lp_cuda *cuda;
    char *image; /* with a NUL */
    size_t size; /* without it */
    char *name;
    lp__list_link link;     /* under the resource lock */
    lp_cuda_kernel *newest; /* under the resource lock; the rest of the list never changes */
    alignas(LP_CACHE_LINE) LP_ATOMIC(size_t) users;  /* the caller and the launches */
    alignas(LP_CACHE_LINE) LP_ATOMIC(loaded *) on[]; /* each device */
};

const char *lp__kernel_name(const lp_cuda_kernel *kernel) {
    return kernel->name;
}

lp_cuda *lp__module_manager(const lp_cuda_module *module) {
    return module->cuda;
}

lp_cuda *lp__kernel_manager(const lp_cuda_kernel *kernel) {
    return kernel->module->cuda;
}

static int enter_to_load(lp__gpu *gpu, lp__gpu_guard *guard) {
    int status = lp__gpu_enter(gpu, guard);
    lp__gpu_expect_slow_calls(guard);
    return status;
}

/* ---- Letting go ---- */

/* Unloading may stall the device, so it is put off until the device is idle or loads something
 * else. */
static void defer_unload(lp__gpu *gpu, loaded *dead) {
    pthread_mutex_lock(&gpu->cuda->resource_lock);
    dead->next = gpu->to_unload;
    gpu->to_unload = dead;
    lp__gpu_request_trim(gpu);
    pthread_mutex_unlock(&gpu->cuda->resource_lock);
}

void lp__modules_trim(lp__gpu *gpu) {
    pthread_mutex_lock(&gpu->cuda->resource_lock);
    loaded *dead = gpu->to_unload;
    gpu->to_unload = NULL;
    pthread_mutex_unlock(&gpu->cuda->resource_lock);
    lp__gpu_guard guard = {0};
    if (dead)
        lp__gpu_enter_quietly(gpu, &guard);
    lp__gpu_expect_slow_calls(&guard);
    for (loaded *next; dead; dead = next) {
        next = dead->next;
        if (dead->handle && !lp__load(&gpu->cuda->abandoned, LP_RELAXED))
            LP_CU_RETRY(gpu->cuda->driver.cuModuleUnload(dead->handle));
        lp__free(dead->error);
        lp__free(dead);
    }
    lp__gpu_leave(&guard);
}

static void free_kernel(lp_cuda_kernel *kernel) {
    for (int i = 0; i < kernel->module->cuda->gpu_count; i++)
        lp__free(lp__load(&kernel->on[i], LP_RELAXED));
    lp__free(kernel);
}

static void free_module(lp_cuda_module *module) {
    lp_cuda *cuda = module->cuda;
    pthread_mutex_lock(&cuda->resource_lock);
    lp__list_remove(&cuda->modules, &module->link);
    pthread_mutex_unlock(&cuda->resource_lock);
    for (lp_cuda_kernel *kernel = module->newest, *older; kernel; kernel = older) {
        older = kernel->older;
        free_kernel(kernel);
    }
    for (int i = 0; i < cuda->gpu_count; i++) {
        loaded *dead = lp__load(&module->on[i], LP_RELAXED);
        if (dead)
            defer_unload(&cuda->gpus[i], dead);
    }
    lp__free(module);
}

/* The ACQ_REL puts every use before the last release. */
static void release(lp_cuda_module *module, size_t users) {
    if (lp__fetch_sub(&module->users, users, LP_ACQ_REL) == users)
        free_module(module);
}

void lp__kernel_retain(lp_cuda_kernel *kernel) {
    lp__fetch_add(&kernel->module->users, 1, LP_RELAXED);
}

void lp__kernel_release(lp_cuda_kernel *kernel, size_t launches) {
    if (kernel)
        release(kernel->module, launches);
}

void lp_cuda_module_release(lp_cuda_module *module) {
    if (module && module->cuda->fork_epoch == lp__fork_epoch)
        release(module, 1);
}

void lp__modules_release_all(lp_cuda *cuda) {
    while (cuda->modules.first)
        free_module(LP_CONTAINER(cuda->modules.first, lp_cuda_module, link));
    for (int i = 0; i < cuda->gpu_count; i++)
        lp__modules_trim(&cuda->gpus[i]);
}

/* ---- Creating ---- */

/* One allocation: the module, its `on`, its name, and the image on a cache line of its own. */
static int new_module(lp_cuda *cuda, const void *image, size_t size, const char *name,
                      lp_cuda_module **out) {
    lp_cuda_module *module;
    size_t head = sizeof *module + (size_t)cuda->gpu_count * sizeof *module->on;
    size_t name_size = strlen(name) + 1, image_at = ((head + name_size) | (LP_CACHE_LINE - 1)) + 1;
    module = size < SIZE_MAX / 2 ? lp__alloc_zeroed(image_at + size + 1) : NULL;
    if (!module)
        return lp__cuda_pass(LP_ERR_MEMORY);
    module->cuda = cuda;
    module->name = memcpy((char *)module + head, name, name_size);
    module->image = memcpy((char *)module + image_at, image, size);
    module->size = size;
    lp__store(&module->users, 1, LP_RELAXED);
    pthread_mutex_lock(&cuda->resource_lock);
    lp__list_append(&cuda->modules, &module->link);
    pthread_mutex_unlock(&cuda->resource_lock);
    *out = module;
    return 0;
}

int lp_cuda_module_create_sized(lp_cuda *cuda, const void *image, size_t size,
                                const lp_cuda_module_options *theirs, size_t options_size,
                                lp_cuda_module **out) {
    if (out)
        *out = NULL;
    lp_cuda_module_options options;
    int status = lp__cuda_pass(lp__read_sized(&options, sizeof options, theirs, options_size));
    if (status == 0)
        status = lp__cuda_check(cuda);
    if (status)
        return status;
    if (!image || size == 0 || !out)
        return LP_INVALID("`image` or `out` is NULL, or `size` is 0");
    const char *name = options.name ? options.name : "unnamed";
    if (strnlen(name, LP_MAX_NAME + 1) > LP_MAX_NAME)
        return LP_PAST_LIMIT("the module's name is longer than LP_MAX_NAME");
    if (!lp__image_is_whole(image, size))
        return LP_INVALID("module \"%s\" is cut off after %zu bytes", name, size);
    return new_module(cuda, image, size, name, out);
}

/* ---- Loading: in the device's context ---- */

/* Puts the module's name before the thread's error, and the JIT log after it. */
static int explain(const lp_cuda_module *module, const char *log) {
    int code;
    const char *reason = lp_cuda_error(&code);
    return lp__cuda_fail(LP_ERR_GPU, (unsigned)code, "module \"%s\": %s%s%s", module->name, reason,
                         *log ? "\n" : "", log);
}

/* A bad image is remembered in `out`, so that a thousand launches do not compile it again. */
static int compile(const lp_cuda_module *module, lp__gpu *gpu, loaded *out) {
    char log[JIT_LOG_SIZE] = "";
    lp__cu_jit_option options[] = {LP_CU_JIT_ERROR_LOG_BUFFER,
                                   LP_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, (void *)(uintptr_t)(sizeof log - 1)};
    lp__cu_module handle = NULL;
    lp__cu_result result;
    if (!gpu->cuda->cache || !lp__cache_load(gpu->cuda->cache, module->image, module->size,
                                             gpu->info.capability, &handle, &result))
        result = gpu->cuda->driver.cuModuleLoadDataEx(&handle, module->image, 2, options, values);
    if (lp__gpu_result(gpu, result, "cuModuleLoadDataEx") == 0) {
        out->handle = handle;
        return 0;
    }
    int status = explain(module, log);
    if (lp__cu_error_kind(result) == LP_CU_BAD_IMAGE)
        out->error = lp__cuda_copy_error();
    return out->error ? 0 : status;
}

static int load_once(lp_cuda_module *module, lp__gpu *gpu) {
    if (lp__load(&module->on[gpu->index], LP_ACQUIRE))
        return 0;
    lp__modules_trim(gpu);
    loaded *made = lp__alloc_zeroed(sizeof *made);
    int status = made ? compile(module, gpu, made) : lp__cuda_pass(LP_ERR_MEMORY);
    loaded *none = NULL;
    if (status)
        lp__free(made);
    else if (!lp__cas(&module->on[gpu->index], &none, made, LP_RELEASE, LP_RELAXED))
        defer_unload(gpu, made);
    return status;
}

static int load(lp_cuda_module *module, lp__gpu *gpu) {
    int status = load_once(module, gpu);
    if (status)
        return status;
    const lp__cuda_error *error = lp__load(&module->on[gpu->index], LP_ACQUIRE)->error;
    return error ? lp__cuda_fail(LP_ERR_GPU, error->code, "%s", error->text) : 0;
}

/* ---- Kernels: in the device's context, with the module loaded ---- */

/* The driver marks the end of the parameters by refusing their index. */
static int read_sizes(lp__gpu *gpu, lp__cu_function function, uint16_t *sizes, unsigned *count) {
    const lp__cu_driver *driver = &gpu->cuda->driver;
    for (*count = 0; driver->cuFuncGetParamInfo && *count <= LP_CUDA_MAX_ARGS; ++*count) {
        size_t offset, size;
        lp__cu_result result = driver->cuFuncGetParamInfo(function, *count, &offset, &size);
        if (result == LP_CU_ERROR_INVALID_VALUE)
            break;
        if (result != 0)
            return lp__gpu_result(gpu, result, "cuFuncGetParamInfo");
        sizes[*count] = (uint16_t)size;
    }
    return 0;
}

/* cuFuncLoad does now what a lazy driver would leave to the first launch. */
static int find_function(const lp_cuda_kernel *kernel, lp__gpu *gpu, lp__cu_function *out) {
    const lp__cu_driver *driver = &gpu->cuda->driver;
    const loaded *module = lp__load(&kernel->module->on[gpu->index], LP_ACQUIRE);
    lp__cu_result result = driver->cuModuleGetFunction(out, module->handle, kernel->name);
    if (result == LP_CU_ERROR_NOT_FOUND)
        return lp__cuda_fail(LP_ERR_GPU, result, "module \"%s\" has no kernel \"%s\"",
                             kernel->module->name, kernel->name);
    int status = lp__gpu_result(gpu, result, "cuModuleGetFunction");
    return status == 0 && driver->cuFuncLoad ? LP_GPU_CALL(gpu, cuFuncLoad, *out) : status;
}

static int bind(lp_cuda_kernel *kernel, lp__gpu *gpu) {
    if (lp__load(&kernel->on[gpu->index], LP_ACQUIRE))
        return 0;
    binding found = {.sizes_known = gpu->cuda->driver.cuFuncGetParamInfo != NULL};
    uint16_t sizes[LP_CUDA_MAX_ARGS + 1];
    int status = find_function(kernel, gpu, &found.function);
    if (status == 0)
        status = read_sizes(gpu, found.function, sizes, &found.count);
    if (status)
        return status;
    binding *made = lp__alloc(sizeof *made + found.count * sizeof *sizes);
    if (!made)
        return lp__cuda_pass(LP_ERR_MEMORY);
    *made = found;
    memcpy(made->sizes, sizes, found.count * sizeof *sizes);
    binding *none = NULL;
    if (!lp__cas(&kernel->on[gpu->index], &none, made, LP_RELEASE, LP_RELAXED))
        lp__free(made);
    return 0;
}

static lp_cuda_kernel *newest_kernel(lp_cuda_module *module) {
    pthread_mutex_lock(&module->cuda->resource_lock);
    lp_cuda_kernel *newest = module->newest;
    pthread_mutex_unlock(&module->cuda->resource_lock);
    return newest;
}

/* Binds every kernel that it can, and gives the last failure. */
static int bind_all(lp_cuda_module *module, lp__gpu *gpu) {
    int status = 0;
    for (lp_cuda_kernel *kernel = newest_kernel(module); kernel; kernel = kernel->older) {
        int failed = bind(kernel, gpu);
        status = failed ? failed : status;
    }
    return status;
}

/* ---- Launching ---- */

/* Finding a kernel may stall the device, so its siblings are found now too. Their failures are for
 * their own launches to tell. */
static LP_RARE int bind_for_launch(lp_cuda_kernel *kernel, lp__gpu *gpu) {
    int status = load(kernel->module, gpu);
    if (status == 0)
        status = bind(kernel, gpu);
    if (status == 0)
        (void)bind_all(kernel->module, gpu);
    return status;
}

static int check_args(const lp__launch *launch, const binding *bound) {
    const char *name = launch->name;
    if (launch->count != bound->count)
        return LP_INVALID("kernel %s takes %u arguments, and was given %u", name, bound->count,
                          launch->count);
    if (memcmp(launch->sizes, bound->sizes, bound->count * sizeof *bound->sizes) == 0)
        return 0;
    unsigned i = 0;
    while (launch->sizes[i] == bound->sizes[i])
        i++;
    return LP_INVALID("kernel %s takes %u bytes in args[%u], and was given %u", name,
                      bound->sizes[i], i, launch->sizes[i]);
}

/* Past 48 KiB, the kernel's own shared memory included, it has to be asked for. The application may
 * have asked for more through the native handle, which must not be taken away. */
static LP_RARE int allow_shared(lp__gpu *gpu, binding *bound, unsigned shared) {
    const lp__cu_function_attribute limit = LP_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    int allowed = 0;
    int status = LP_GPU_CALL(gpu, cuFuncGetAttribute, &allowed, limit, bound->function);
    if (status == 0 && allowed < (int)shared)
        status = LP_GPU_CALL(gpu, cuFuncSetAttribute, bound->function, limit, (int)shared);
    if (status == 0)
        lp__store(&bound->shared_allowed, shared, LP_RELAXED);
    return status;
}

bool lp__launch_is_prepared(const lp__launch *launch, const lp__gpu *gpu) {
    binding *bound = lp__load(&launch->kernel->on[gpu->index], LP_ACQUIRE);
    return bound && launch->shared <= lp__load(&bound->shared_allowed, LP_RELAXED);
}

int lp__launch_function(const lp__launch *launch, lp__gpu *gpu, lp__cu_function *out) {
    LP_ATOMIC(binding *) *found = &launch->kernel->on[gpu->index];
    int status = lp__load(found, LP_RELAXED) ? 0 : bind_for_launch(launch->kernel, gpu);
    if (status)
        return status;
    binding *bound = lp__load(found, LP_ACQUIRE);
    *out = bound->function;
    if (bound->sizes_known)
        status = check_args(launch, bound);
    if (status == 0 && launch->shared > lp__load(&bound->shared_allowed, LP_RELAXED))
        status = allow_shared(gpu, bound, launch->shared);
    return status;
}

/* ---- The caller's calls ---- */

int lp__module_load(lp_cuda_module *module, lp__gpu *gpu) {
    lp__gpu_guard guard;
    int status = enter_to_load(gpu, &guard);
    if (status == 0)
        status = load(module, gpu);
    if (status == 0)
        status = bind_all(module, gpu);
    lp__gpu_leave(&guard);
    return status;
}

int lp__module_handle(lp_cuda_module *module, lp__gpu *gpu, lp__cu_module *out) {
    lp__gpu_guard guard;
    int status = enter_to_load(gpu, &guard);
    if (status == 0)
        status = load(module, gpu);
    lp__gpu_leave(&guard);
    if (status == 0)
        *out = lp__load(&module->on[gpu->index], LP_ACQUIRE)->handle;
    return status;
}

int lp__module_global(lp_cuda_module *module, lp__gpu *gpu, const char *name, lp_cuda_ptr *out,
                      size_t *size) {
    lp__cu_module handle = NULL;
    lp__gpu_guard guard;
    int status = lp__module_handle(module, gpu, &handle);
    if (status || (status = enter_to_load(gpu, &guard)) != 0)
        return status;
    lp__cu_result result = gpu->cuda->driver.cuModuleGetGlobal(out, size, handle, name);
    lp__gpu_leave(&guard);
    if (result == LP_CU_ERROR_NOT_FOUND)
        return lp__cuda_fail(LP_ERR_GPU, result, "module \"%s\" has no variable \"%s\"",
                             module->name, name);
    return lp__gpu_result(gpu, result, "cuModuleGetGlobal");
}

int lp__kernel_handle(lp_cuda_kernel *kernel, lp__gpu *gpu, lp__cu_function *out) {
    lp__gpu_guard guard;
    int status = enter_to_load(gpu, &guard);
    if (status == 0)
        status = load(kernel->module, gpu);
    if (status == 0)
        status = bind(kernel, gpu);
    lp__gpu_leave(&guard);
    if (status == 0)
        *out = lp__load(&kernel->on[gpu->index], LP_ACQUIRE)->function;
    return status;
}

static lp_cuda_kernel *find_kernel(lp_cuda_kernel *newest, const char *name) {
    while (newest && strcmp(newest->name, name) != 0)
        newest = newest->older;
    return newest;
}

/* Only an unknown name is the caller's error. Any other failure is for the launches to tell. */
static int bind_where_loaded(lp_cuda_kernel *kernel) {
    lp_cuda *cuda = kernel->module->cuda;
    for (int i = 0; i < cuda->gpu_count; i++) {
        const loaded *module = lp__load(&kernel->module->on[i], LP_ACQUIRE);
        lp__gpu_guard guard;
        if (!module || !module->handle || enter_to_load(&cuda->gpus[i], &guard) != 0)
            continue;
        int status = bind(kernel, &cuda->gpus[i]);
        lp__gpu_leave(&guard);
        if (status && lp__cuda_failed_with(LP_CU_ERROR_NOT_FOUND))
            return status;
    }
    return 0;
}

/* If threads race to add a name, the first stays: two kernels would share the driver's function,
 * and lower each other's allowance of shared memory. */
static int add_kernel(lp_cuda_module *module, const char *name, lp_cuda_kernel **out) {
    lp_cuda_kernel *kernel;
    size_t head = sizeof *kernel + (size_t)module->cuda->gpu_count * sizeof *kernel->on;
    size_t name_size = strlen(name) + 1;
    kernel = lp__alloc_zeroed(head + name_size);
    if (!kernel)
        return lp__cuda_pass(LP_ERR_MEMORY);
    kernel->module = module;
    kernel->name = memcpy((char *)kernel + head, name, name_size);
    int status = bind_where_loaded(kernel);
    if (status) {
        free_kernel(kernel);
        return status;
    }
    pthread_mutex_lock(&module->cuda->resource_lock);
    kernel->older = module->newest;
    *out = find_kernel(module->newest, name);
    if (!*out)
        *out = module->newest = kernel;
    pthread_mutex_unlock(&module->cuda->resource_lock);
    if (*out != kernel)
        free_kernel(kernel);
    return 0;
}

int lp_cuda_module_kernel(lp_cuda_module *module, const char *name, lp_cuda_kernel **out) {
    if (out)
        *out = NULL;
    if (!module || !name || !*name || !out)
        return LP_INVALID("`module`, `name` or `out` is missing");
    int status = lp__cuda_check(module->cuda);
    if (status)
        return status;
    *out = find_kernel(newest_kernel(module), name);
    return *out ? 0 : add_kernel(module, name, out);
}
