/* libpool on NVIDIA GPUs: kernels, copies and stream callbacks as tasks. See docs/gpus.md.
 *
 * This header needs no CUDA toolkit, and may stand before or after the toolkit's cuda.h. The driver
 * is loaded by lp_cuda_create, so a program also runs where there is none.
 *
 * The conventions of pool.h hold. Beside them:
 *   - `device` counts from 0, in the order that CUDA_VISIBLE_DEVICES gives. The ranks of an MPI
 *     or Slurm job on one node each see their own part of its GPUs: see docs/clusters.md.
 *   - After a call has failed, lp_cuda_error tells why.
 *   - In a child forked after CUDA was started, the calls give LP_ERR_NO_GPU or do nothing.
 *   - No call changes the calling thread's CUDA context.
 *   - A call that "may block" runs the driver on the caller, which can wait for a busy GPU.
 *     Submitting and lp_wait make only driver calls that do not: see `background_only`. */
#ifndef LP_CUDA_H
#define LP_CUDA_H

#include <pool/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Limits and types ---- */

#define LP_CUDA_MAX_IN_FLIGHT 4096  /* the most that max_in_flight may be */
#define LP_CUDA_MAX_ARGS 1024       /* of one kernel */
#define LP_CUDA_MAX_ARG_BYTES 32764 /* in all of them; older GPUs and drivers take 4096 */
#define LP_CUDA_MAX_USES 1024       /* buffers that one task lists */

/* As the `device` of lp_cuda_launch or lp_cuda_submit: the manager chooses, once the task could be
 * enqueued and some device has room. See docs/gpus.md. */
#define LP_CUDA_ANY (-2)

typedef struct lp_cuda lp_cuda; /* a manager: it enqueues work on all visible GPUs */
typedef struct lp_cuda_module lp_cuda_module;
typedef struct lp_cuda_kernel lp_cuda_kernel;
typedef struct lp_cuda_buffer lp_cuda_buffer;
struct CUmod_st;
struct CUfunc_st;

typedef unsigned long long lp_cuda_ptr;     /* the same type as CUdeviceptr */
typedef struct CUstream_st *lp_cuda_stream; /* the same type as CUstream and cudaStream_t */
typedef struct CUevent_st *lp_cuda_event;   /* the same type as CUevent and cudaEvent_t */

/* Right after an lp_cuda_ call has failed on this thread: why. If `code` is not NULL, it gets
 * the CUresult, or 0. The text lasts until the thread's next such call, or its end. For a task that
 * was accepted and then failed, ask lp_task_failure. */
LP_API const char *lp_cuda_error(int *code);

/* ---- The manager ---- */

typedef struct lp_cuda_options {
    /* Tasks that one device may have enqueued and unfinished; the rest wait on the host. An eighth
     * is kept for tasks whose parents are done, and another for those of high priority. A device
     * with a watchdog gets as many as take about 2 ms, but at least a sixteenth. Default: 128. */
    size_t max_in_flight;
    /* The log names a task that has run for this long. Default: 10 s, or with a watchdog 1 s. */
    uint64_t overrun_ns;
    /* Bytes of host memory that may be pinned; for a device with a watchdog, a quarter of that.
     * Default: a quarter of the machine's memory or of the cgroup's limit, whichever is less,
     * divided among the ranks on the node. */
    size_t max_pinned;
    /* Let copies between devices bypass the host where they can. PCIe peer traffic can corrupt data
     * if the IOMMU is on, so this is for machines that are known to be set up for it. Access
     * stays on for as long as the contexts live. */
    int peer_access;
    /* List every visible device, even if other ranks of an MPI or Slurm job share the node. */
    int all_devices;
    /* Keep compiled PTX in libpool's module cache, as setting LP_CACHE_DIR does. Its kernels may
     * need more registers: see docs/gpus.md. Default: modules are loaded as in plain CUDA. */
    int module_cache;
    /* Leave all enqueuing and polling to the manager's threads. Default: a submitter enqueues
     * simple work for a nearly idle device itself, and a thread that waits for a GPU task polls for
     * it. */
    int background_only;
} lp_cuda_options;

/* Loads the driver and lists the devices. A device gets its context and threads only when used.
 * The manager's tasks belong to `pool`, which must exist whenever one is submitted. May block.
 * LP_ERR_NO_GPU if there is no driver or no usable device, with the reason in lp_cuda_error. */
static inline int lp_cuda_create(lp_pool *pool, const lp_cuda_options *options, lp_cuda **out);

/* Waits for the GPU work and the cleanups of the manager's tasks, and for the submitted runs of
 * plans that have its steps. Then it frees its modules, buffers and memory, and releases its
 * contexts. Meanwhile only those tasks and their prerequisites may use the manager. Task handles
 * stay valid; ask lp_wait for their status. Plans do too, but their GPU steps fail with
 * LP_ERR_CLOSED. What hung work may use after a fault is not freed. NULL is ignored.
 * LP_ERR_DEADLOCK inside one of those tasks. */
LP_API int lp_cuda_destroy(lp_cuda *cuda);

/* The number of devices, which is at least 1, or a negative LP_ERR_ code. */
LP_API int lp_cuda_devices(lp_cuda *cuda);

/* The pointers are borrowed: they last as long as the manager. */
typedef struct lp_cuda_info {
    const char *name;
    const unsigned *cpus; /* the allowed CPUs nearest to it, ascending; if unknown, all allowed */
    size_t cpu_count;
    size_t memory; /* bytes */
    unsigned char uuid[16];
    int capability; /* 10 * major + minor */
    int multiprocessors;
    int watchdog;   /* a long kernel on it causes a fault, so prefer other devices */
    int prohibited; /* its compute mode forbids any use, which gives LP_ERR_NO_GPU */
} lp_cuda_info;

static inline int lp_cuda_device_info(lp_cuda *cuda, int device, lp_cuda_info *out);

/* ---- Memory ----
 *
 * Give memory back only after the tasks that use it have finished, or in the last one's cleanup.
 * Tasks also accept the application's own memory, such as cudaMalloc's. */

/* Allocates `size` bytes on the device, not cleared. `size` must not be 0. May block.
 * LP_ERR_GPU with code 2 if the device is full. */
LP_API int lp_cuda_alloc(lp_cuda *cuda, int device, size_t size, lp_cuda_ptr *out);

/* Allocates pinned host memory, which every device copies from and to at full speed. It counts
 * against the cap for `device`. May block. LP_ERR_LIMIT past the cap. */
LP_API int lp_cuda_alloc_host(lp_cuda *cuda, int device, size_t size, void **out);

/* These keep the memory for reuse for a while, and never wait for a GPU. 0 and NULL are ignored.
 * LP_ERR_INVALID for any other address that the matching call did not give. */
LP_API int lp_cuda_free(lp_cuda *cuda, lp_cuda_ptr memory);
LP_API int lp_cuda_free_host(lp_cuda *cuda, void *memory);

/* Pins memory that stays yours, as if lp_cuda_alloc_host had given it. If the system or the cap
 * forbids that, the call still succeeds, and copies take a slower way to the same result. Unpin it
 * before you free it. Both may block. LP_ERR_INVALID if the range overlaps one that the manager
 * has, or if `memory` to unpin was not given to lp_cuda_pin. */
LP_API int lp_cuda_pin(lp_cuda *cuda, int device, void *memory, size_t size);
LP_API int lp_cuda_unpin(lp_cuda *cuda, void *memory);

/* Gives the device's freed memory and released modules back to the driver now, for other code in
 * the process to use. May block. */
LP_API int lp_cuda_trim(lp_cuda *cuda, int device);

/* ---- Buffers that follow tasks ----
 *
 * A task lists the buffers that it uses, and the manager copies them to where it runs. Of two tasks
 * that use a buffer, one must come after the other unless both only read. An `ordered` buffer sees
 * to that; for any other, the log names two tasks that it finds in no order. */

typedef struct lp_cuda_buffer_options {
    const char *name; /* copied; shown in failures */
    /* Nonzero: the order of submission gives the buffer's users their parents. A reader follows the
     * last writer, and a writer also follows the readers since. A writer's failure passes to those
     * that read after it, up to the next LP_CUDA_WRITE or LP_CUDA_RECOVER; the other edges only
     * order. Steps are ordered as they are recorded, and a run counts as one user of all its steps'
     * buffers. */
    size_t ordered;
} lp_cuda_buffer_options;

/* Makes a buffer whose first contents, and whose place on the host, are the `size` bytes at `host`.
 * They must last until its tasks have finished; once one may write it, touch them only through
 * lp_cuda_submit_host. With `host` NULL it starts undefined, and lives only on devices.
 * `size` must not be 0. */
static inline int lp_cuda_buffer_create(lp_cuda *cuda, void *host, size_t size,
                                        const lp_cuda_buffer_options *options,
                                        lp_cuda_buffer **out);

/* Gives up the buffer, copying nothing back. Tasks that were submitted go on. NULL is ignored. */
LP_API void lp_cuda_buffer_release(lp_cuda_buffer *buffer);

/* Inside a stream callback that lists the buffer: its address on the callback's device, for the
 * work that this call enqueues. 0 if no task is using it there. */
LP_API lp_cuda_ptr lp_cuda_buffer_address(lp_cuda_buffer *buffer, int device);

typedef enum lp_cuda_access {
    LP_CUDA_READ = 1,
    LP_CUDA_WRITE = 2, /* nothing is brought, so bytes that the task leaves out become undefined */
    LP_CUDA_READ_WRITE = 3,
    /* As LP_CUDA_READ_WRITE, but the task goes on with what an ordered buffer holds even if its
     * last writer failed or was cancelled. A step is still skipped if that writer is a step of the
     * same run. */
    LP_CUDA_RECOVER = 4
} lp_cuda_access;

/* This struct and lp_cuda_arg are passed in arrays, and will never grow. */
typedef struct lp_cuda_use {
    lp_cuda_buffer *buffer;
    lp_cuda_access access;
} lp_cuda_use;

/* ---- Modules ---- */

typedef struct lp_cuda_module_options {
    const char *name; /* copied; shown in failures */
} lp_cuda_module_options;

/* Copies `size` bytes of PTX (with or without its NUL), cubin or fatbin. The module serves every
 * device, and is loaded on one by the first launch there. LP_ERR_INVALID if a binary is cut off. */
static inline int lp_cuda_module_create(lp_cuda *cuda, const void *image, size_t size,
                                        const lp_cuda_module_options *options,
                                        lp_cuda_module **out);

/* Loads the module and its kernels on a device now, which also shows whether that device can be
 * used. May block. LP_ERR_GPU if it fails, with the JIT log in lp_cuda_error. */
LP_API int lp_cuda_module_load(lp_cuda_module *module, int device);

/* Gives the kernel with this symbol name. It belongs to the module. Where the module is loaded,
 * this may block, and an unknown name is LP_ERR_GPU; elsewhere such a name fails its launches. */
LP_API int lp_cuda_module_kernel(lp_cuda_module *module, const char *name, lp_cuda_kernel **out);

/* These three load the module on the device if need be, and so may block. What they give lasts
 * until the module is released. This one finds a __device__ or __constant__ variable by its symbol
 * name; each device has its own. `size` may be NULL. An unknown name is LP_ERR_GPU, code 500. */
LP_API int lp_cuda_module_global(lp_cuda_module *module, int device, const char *name,
                                 lp_cuda_ptr *out, size_t *size);

/* The driver's own CUmodule and CUfunction, in the device's primary context. Do not unload them. */
LP_API int lp_cuda_module_native(lp_cuda_module *module, int device, struct CUmod_st **out);
LP_API int lp_cuda_kernel_native(lp_cuda_kernel *kernel, int device, struct CUfunc_st **out);

/* Gives up the module and its kernels. Launches that were submitted go on. NULL is ignored. */
LP_API void lp_cuda_module_release(lp_cuda_module *module);

/* ---- Tasks ----
 *
 * These calls submit as lp_submit does: they never wait for a task or a GPU, and `*out` gets a
 * handle for you to release, or with `out` NULL the task is detached. A task that the driver fails
 * has the status LP_ERR_GPU. After a sticky fault, such as a bad address in a kernel, all do,
 * except those that a healthy device already has.
 *
 * A task may be enqueued once its parents of the same manager are enqueued and its other parents
 * have finished; the GPU keeps the order from there. So it may run before the cleanup of such a
 * parent, and once it is enqueued, it runs in spite of a cancel or a failure, though it reports
 * them. A task whose parents are done never queues behind another task's wait for its parents. */

typedef struct lp_cuda_task_options {
    lp_task *const *after; /* these are as in lp_task_options */
    size_t after_count;
    size_t arg_size; /* only for lp_cuda_submit and lp_cuda_submit_host */
    lp_cleanup_fn *cleanup;
    void *cleanup_arg; /* what `cleanup` gets. Default: the `arg` of those two, or NULL */
    lp_group *group;
    const char *name;
    lp_priority priority; /* a high one is enqueued first, and its kernels get an urgent stream */
    /* The next four are not for copies. These two are what the device must have, as in
     * lp_cuda_info. LP_ERR_LIMIT if none that may be used does. */
    int min_capability;
    size_t min_memory;
    const lp_cuda_use *uses; /* a buffer that does not fit fails the task: LP_ERR_GPU, code 2 */
    size_t use_count;
    size_t timed; /* nonzero: record the times for lp_task_times and lp_cuda_task_time */
    /* Record the task as a step of this plan, as in lp_task_options; that may block. Connected
     * steps on one device become one CUDA graph: see docs/gpu-plans.md. The plan keeps their
     * kernels and buffers alive, and all of its GPU steps must be one manager's. */
    lp_plan *plan;
    /* Nonzero for a step of lp_cuda_submit: `enqueue` may be captured into the graph. It is then
     * called only when that is made, so it must do nothing but enqueue, and always the same work.
     */
    size_t capturable;
} lp_cuda_task_options;

typedef struct lp_cuda_arg {
    const void *value;
    size_t size;
} lp_cuda_arg;

/* For example: lp_cuda_arg args[] = {LP_CUDA_ARG(pixels), LP_CUDA_ARG(width)}; */
#define LP_CUDA_ARG(variable)                                                                      \
    { &(variable), sizeof(variable) }

/* An argument that becomes the address of a buffer in the task's `uses`. */
#define LP_CUDA_BUFFER_ARG(buffer)                                                                 \
    { (buffer), 0 }

typedef struct lp_cuda_launch_config {
    lp_cuda_kernel *kernel;
    unsigned grid[3];  /* blocks in x, y and z. x must not be 0; in y and z, 0 means 1 */
    unsigned block[3]; /* threads in each, likewise */
    size_t shared;     /* bytes of dynamic shared memory for each block */
    const lp_cuda_arg *args;
    size_t arg_count;
} lp_cuda_launch_config;

/* Submits a kernel, copying the values of its arguments. LP_ERR_LIMIT if the device cannot run this
 * shape. With a driver for CUDA 12.4 or later, arguments whose number or sizes are not the kernel's
 * fail the task with LP_ERR_INVALID. */
static inline int lp_cuda_launch(lp_cuda *cuda, int device, const lp_cuda_launch_config *config,
                                 const lp_cuda_task_options *options, lp_task **out);

/* Submit copies. Host memory may be pinned by anyone, or not at all. It is read or written after
 * the parents, and must last until the task has finished. A `size` of 0 makes a barrier.
 * LP_ERR_INVALID if a range leaves one of the manager's allocations, is on another device, or
 * overlaps the other range. */
static inline int lp_cuda_upload(lp_cuda *cuda, int device, lp_cuda_ptr to, const void *from,
                                 size_t size, const lp_cuda_task_options *options, lp_task **out);
static inline int lp_cuda_download(lp_cuda *cuda, int device, void *to, lp_cuda_ptr from,
                                   size_t size, const lp_cuda_task_options *options, lp_task **out);
static inline int lp_cuda_copy(lp_cuda *cuda, int to_device, lp_cuda_ptr to, int from_device,
                               lp_cuda_ptr from, size_t size, const lp_cuda_task_options *options,
                               lp_task **out);

/* The shape of a copy of rows, in bytes. A pitch is the distance from one row's start to the next,
 * and is at least `width`; 0 means `width`. This struct will never grow. */
typedef struct lp_cuda_rows {
    size_t width, height;
    size_t to_pitch, from_pitch;
} lp_cuda_rows;

/* The same copies for rows, which leave the bytes between them alone. No rows make a barrier. */
static inline int lp_cuda_upload_2d(lp_cuda *cuda, int device, lp_cuda_ptr to, const void *from,
                                    const lp_cuda_rows *rows, const lp_cuda_task_options *options,
                                    lp_task **out);
static inline int lp_cuda_download_2d(lp_cuda *cuda, int device, void *to, lp_cuda_ptr from,
                                      const lp_cuda_rows *rows, const lp_cuda_task_options *options,
                                      lp_task **out);
static inline int lp_cuda_copy_2d(lp_cuda *cuda, int to_device, lp_cuda_ptr to, int from_device,
                                  lp_cuda_ptr from, const lp_cuda_rows *rows,
                                  const lp_cuda_task_options *options, lp_task **out);

/* Submits the setting of `count` elements to `value`, with the options of a copy. An element has 1,
 * 2 or 4 bytes. LP_ERR_INVALID unless `value` fits in one, and `to` is a multiple of its size. */
static inline int lp_cuda_memset(lp_cuda *cuda, int device, lp_cuda_ptr to, uint32_t value,
                                 size_t element_size, size_t count,
                                 const lp_cuda_task_options *options, lp_task **out);

/* Enqueues anything on `stream`. It runs on a thread of the manager, with the device's primary
 * context current, while its GPU parents may still be running. Nothing else is enqueued on the
 * device meanwhile, so it must not wait for a task. A nonzero result fails the task with that
 * status. Either way, the task finishes only after all that was enqueued. lp_fail and lp_cancelled
 * answer for the task when it calls them directly, not in an lp_for or lp_join. It has no lp_slot,
 * and lp_fail_carrying keeps no object. */
typedef int lp_cuda_fn(void *arg, int device, lp_cuda_stream stream);

/* Submits one call of `enqueue`. NULL makes a barrier whose edges stay on the GPU. */
static inline int lp_cuda_submit(lp_cuda *cuda, int device, lp_cuda_fn *enqueue, void *arg,
                                 const lp_cuda_task_options *options, lp_task **out);

/* Submits one call of `run` as work of the pool, with its `uses` in their host memory. A NULL `run`
 * only brings what it reads there, for the tasks that follow it. LP_ERR_INVALID for a buffer that
 * has no host memory. */
static inline int lp_cuda_submit_host(lp_cuda *cuda, lp_fn *run, void *arg,
                                      const lp_cuda_task_options *options, lp_task **out);

/* Gives the time that the GPU measured from the start of the task's work to its end. LP_ERR_STATE
 * unless it is a `timed` GPU task that has run and finished. */
LP_API int lp_cuda_task_time(lp_task *task, uint64_t *ns);

/* ---- Order with the application's own streams ----
 *
 * `stream` and `event` belong to the primary context of `device`. A default stream, NULL included,
 * means what it does on the calling thread in code without per-thread default streams. These calls
 * run the driver on the caller. LP_ERR_STATE for a stream that is capturing a graph. */

/* Makes a task that finishes when all the work now in `stream` has. GPU tasks that come after it
 * wait for that on the GPU. Of the options, only cleanup, group, name and priority may be set. */
static inline int lp_cuda_task_from_stream(lp_cuda *cuda, int device, lp_cuda_stream stream,
                                           const lp_cuda_task_options *options, lp_task **out);

/* The same for a recorded event. Do not record or destroy it until the task has finished. */
static inline int lp_cuda_task_from_event(lp_cuda *cuda, int device, lp_cuda_event event,
                                          const lp_cuda_task_options *options, lp_task **out);

/* Makes what you put in `stream` from now on run after `task`. For a GPU task of this manager, on
 * any device, it waits only until the task is enqueued, and helps as lp_wait does. For any other it
 * is lp_wait. If the task is known to fail, it waits for that, and gives the task's status. */
LP_API int lp_cuda_stream_wait_task(lp_cuda *cuda, int device, lp_cuda_stream stream,
                                    lp_task *task);

/* ---- Exports behind the inline calls, as in pool.h ---- */

LP_API int lp_cuda_create_sized(lp_pool *pool, const lp_cuda_options *options, size_t options_size,
                                lp_cuda **out);
LP_API int lp_cuda_device_info_sized(lp_cuda *cuda, int device, lp_cuda_info *out, size_t size);
LP_API int lp_cuda_module_create_sized(lp_cuda *cuda, const void *image, size_t size,
                                       const lp_cuda_module_options *options, size_t options_size,
                                       lp_cuda_module **out);
LP_API int lp_cuda_launch_sized(lp_cuda *cuda, int device, const lp_cuda_launch_config *config,
                                size_t config_size, const lp_cuda_task_options *options,
                                size_t options_size, lp_task **out);
LP_API int lp_cuda_upload_sized(lp_cuda *cuda, int device, lp_cuda_ptr to, const void *from,
                                size_t size, const lp_cuda_task_options *options,
                                size_t options_size, lp_task **out);
LP_API int lp_cuda_download_sized(lp_cuda *cuda, int device, void *to, lp_cuda_ptr from,
                                  size_t size, const lp_cuda_task_options *options,
                                  size_t options_size, lp_task **out);
LP_API int lp_cuda_copy_sized(lp_cuda *cuda, int to_device, lp_cuda_ptr to, int from_device,
                              lp_cuda_ptr from, size_t size, const lp_cuda_task_options *options,
                              size_t options_size, lp_task **out);
LP_API int lp_cuda_submit_sized(lp_cuda *cuda, int device, lp_cuda_fn *enqueue, void *arg,
                                const lp_cuda_task_options *options, size_t options_size,
                                lp_task **out);
LP_API int lp_cuda_submit_host_sized(lp_cuda *cuda, lp_fn *run, void *arg,
                                     const lp_cuda_task_options *options, size_t options_size,
                                     lp_task **out);
LP_API int lp_cuda_buffer_create_sized(lp_cuda *cuda, void *host, size_t size,
                                       const lp_cuda_buffer_options *options, size_t options_size,
                                       lp_cuda_buffer **out);
LP_API int lp_cuda_upload_2d_sized(lp_cuda *cuda, int device, lp_cuda_ptr to, const void *from,
                                   const lp_cuda_rows *rows, const lp_cuda_task_options *options,
                                   size_t options_size, lp_task **out);
LP_API int lp_cuda_download_2d_sized(lp_cuda *cuda, int device, void *to, lp_cuda_ptr from,
                                     const lp_cuda_rows *rows, const lp_cuda_task_options *options,
                                     size_t options_size, lp_task **out);
LP_API int lp_cuda_copy_2d_sized(lp_cuda *cuda, int to_device, lp_cuda_ptr to, int from_device,
                                 lp_cuda_ptr from, const lp_cuda_rows *rows,
                                 const lp_cuda_task_options *options, size_t options_size,
                                 lp_task **out);
LP_API int lp_cuda_memset_sized(lp_cuda *cuda, int device, lp_cuda_ptr to, uint32_t value,
                                size_t element_size, size_t count,
                                const lp_cuda_task_options *options, size_t options_size,
                                lp_task **out);
LP_API int lp_cuda_task_from_stream_sized(lp_cuda *cuda, int device, lp_cuda_stream stream,
                                          const lp_cuda_task_options *options, size_t options_size,
                                          lp_task **out);
LP_API int lp_cuda_task_from_event_sized(lp_cuda *cuda, int device, lp_cuda_event event,
                                         const lp_cuda_task_options *options, size_t options_size,
                                         lp_task **out);

static inline int lp_cuda_create(lp_pool *pool, const lp_cuda_options *options, lp_cuda **out) {
    return lp_cuda_create_sized(pool, options, sizeof *options, out);
}

static inline int lp_cuda_device_info(lp_cuda *cuda, int device, lp_cuda_info *out) {
    return lp_cuda_device_info_sized(cuda, device, out, sizeof *out);
}

static inline int lp_cuda_module_create(lp_cuda *cuda, const void *image, size_t size,
                                        const lp_cuda_module_options *options,
                                        lp_cuda_module **out) {
    return lp_cuda_module_create_sized(cuda, image, size, options, sizeof *options, out);
}

static inline int lp_cuda_launch(lp_cuda *cuda, int device, const lp_cuda_launch_config *config,
                                 const lp_cuda_task_options *options, lp_task **out) {
    return lp_cuda_launch_sized(cuda, device, config, sizeof *config, options, sizeof *options,
                                out);
}

static inline int lp_cuda_upload(lp_cuda *cuda, int device, lp_cuda_ptr to, const void *from,
                                 size_t size, const lp_cuda_task_options *options, lp_task **out) {
    return lp_cuda_upload_sized(cuda, device, to, from, size, options, sizeof *options, out);
}

static inline int lp_cuda_download(lp_cuda *cuda, int device, void *to, lp_cuda_ptr from,
                                   size_t size, const lp_cuda_task_options *options,
                                   lp_task **out) {
    return lp_cuda_download_sized(cuda, device, to, from, size, options, sizeof *options, out);
}

static inline int lp_cuda_copy(lp_cuda *cuda, int to_device, lp_cuda_ptr to, int from_device,
                               lp_cuda_ptr from, size_t size, const lp_cuda_task_options *options,
                               lp_task **out) {
    return lp_cuda_copy_sized(cuda, to_device, to, from_device, from, size, options,
                              sizeof *options, out);
}

static inline int lp_cuda_submit(lp_cuda *cuda, int device, lp_cuda_fn *enqueue, void *arg,
                                 const lp_cuda_task_options *options, lp_task **out) {
    return lp_cuda_submit_sized(cuda, device, enqueue, arg, options, sizeof *options, out);
}

static inline int lp_cuda_submit_host(lp_cuda *cuda, lp_fn *run, void *arg,
                                      const lp_cuda_task_options *options, lp_task **out) {
    return lp_cuda_submit_host_sized(cuda, run, arg, options, sizeof *options, out);
}

static inline int lp_cuda_buffer_create(lp_cuda *cuda, void *host, size_t size,
                                        const lp_cuda_buffer_options *options,
                                        lp_cuda_buffer **out) {
    return lp_cuda_buffer_create_sized(cuda, host, size, options, sizeof *options, out);
}

static inline int lp_cuda_upload_2d(lp_cuda *cuda, int device, lp_cuda_ptr to, const void *from,
                                    const lp_cuda_rows *rows, const lp_cuda_task_options *options,
                                    lp_task **out) {
    return lp_cuda_upload_2d_sized(cuda, device, to, from, rows, options, sizeof *options, out);
}

static inline int lp_cuda_download_2d(lp_cuda *cuda, int device, void *to, lp_cuda_ptr from,
                                      const lp_cuda_rows *rows, const lp_cuda_task_options *options,
                                      lp_task **out) {
    return lp_cuda_download_2d_sized(cuda, device, to, from, rows, options, sizeof *options, out);
}

static inline int lp_cuda_copy_2d(lp_cuda *cuda, int to_device, lp_cuda_ptr to, int from_device,
                                  lp_cuda_ptr from, const lp_cuda_rows *rows,
                                  const lp_cuda_task_options *options, lp_task **out) {
    return lp_cuda_copy_2d_sized(cuda, to_device, to, from_device, from, rows, options,
                                 sizeof *options, out);
}

static inline int lp_cuda_memset(lp_cuda *cuda, int device, lp_cuda_ptr to, uint32_t value,
                                 size_t element_size, size_t count,
                                 const lp_cuda_task_options *options, lp_task **out) {
    return lp_cuda_memset_sized(cuda, device, to, value, element_size, count, options,
                                sizeof *options, out);
}

static inline int lp_cuda_task_from_stream(lp_cuda *cuda, int device, lp_cuda_stream stream,
                                           const lp_cuda_task_options *options, lp_task **out) {
    return lp_cuda_task_from_stream_sized(cuda, device, stream, options, sizeof *options, out);
}

static inline int lp_cuda_task_from_event(lp_cuda *cuda, int device, lp_cuda_event event,
                                          const lp_cuda_task_options *options, lp_task **out) {
    return lp_cuda_task_from_event_sized(cuda, device, event, options, sizeof *options, out);
}

#ifdef __cplusplus
}
#endif

#endif
