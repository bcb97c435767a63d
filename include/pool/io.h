/* libpool: writing files as tasks.
 *
 * A write is an lp_task, with parents and dependants. A few I/O threads, which the whole process
 * shares, make the system calls. A regular file appears whole or not at all, and writes to one file
 * take effect in the order of submission. docs/files.md has the details.
 *
 * The conventions at the top of pool.h hold here too. No callback runs on an I/O thread. */
#ifndef LP_IO_H
#define LP_IO_H

#include <pool/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LP_MAX_PATH 4095                /* bytes in a path as you give it, without the NUL */
#define LP_MAX_WRITE_SIZE 0x10000000000 /* bytes in one write: 1 TiB */
#define LP_MAX_IO_THREADS 64            /* in the process, those that are stalled included */
#define LP_MAX_FLUSH_FAILURES 16384     /* kept for lp_io_flush; later ones are only logged */

/* ---- Writing ---- */

typedef struct lp_write_options {
    /* The parents, as in lp_task_options. If one fails, the file is left alone. */
    lp_task *const *after;
    size_t after_count;
    size_t arg_size; /* bytes to copy from `arg`; only for lp_write_encoded */
    /* Runs once, as in lp_task_options. By then the library is done with your bytes. */
    lp_cleanup_fn *cleanup;
    void *cleanup_arg; /* what `cleanup` gets. Default: the `arg` of lp_write_encoded, or NULL */
    lp_group *group;
    const char *name;     /* default: the absolute path, or as much of its end as fits */
    lp_priority priority; /* applies to the encoder, not to the I/O threads */
    int durable;          /* sync the file and its folder before the task finishes */
    int make_folders;     /* create the folders that are missing */
    int no_block;         /* past the budget, return LP_ERR_WOULD_BLOCK instead of waiting */
    /* Records the write as a step of this plan (docs/plans.md). A path, bytes or an `arg` in the
     * plan's values are read in each run. Otherwise the path, and the bytes of lp_write_copy, are
     * copied now. A relative path starts from the working directory of now. A step never blocks. */
    lp_plan *plan;
} lp_write_options;

/* Each lp_write call submits one task that replaces the file at `path`, or writes into it if it is
 * a FIFO, a device or a descriptor such as /dev/stdout. The path is copied, and looked up now.
 * `*out` gets a handle for you to release, or NULL on an error. With `out` NULL the write is
 * detached: lp_io_flush reports on it.
 *
 * They run no callback. Past the budget, lp_write_copy and lp_write_buffer wait for the I/O threads
 * to make room, but never for a task.
 *
 * LP_ERR_INVALID if the path is empty or ends in "/", "." or "..". LP_ERR_THREAD if there is no I/O
 * thread and none starts. LP_ERR_IO, with errno set, if the working directory is unknown.
 * A failed system call fails the task with LP_ERR_IO; lp_task_failure gives the errno, and a
 * message with the path. lp_cancel stops a write that has not replaced its file yet. */

/* Writes a copy of the bytes, taken before the call returns. */
static inline int lp_write_copy(lp_pool *pool, const char *path, const void *bytes, size_t size,
                                const lp_write_options *options, lp_task **out);

/* Writes the bytes from where they are. They are read only after the parents, which may fill them,
 * and must stay unchanged from then until `cleanup` or the end of the task. */
static inline int lp_write_buffer(lp_pool *pool, const char *path, const void *bytes, size_t size,
                                  const lp_write_options *options, lp_task **out);

/* Collects what an encoder produces. It lasts until the encoder returns. */
typedef struct lp_output lp_output;

/* A nonzero result fails the write with that status. lp_fail and lp_cancelled work inside.
 * For an encoder that may throw, use io.hpp. */
typedef int lp_encode_fn(void *arg, lp_output *output);

/* Writes what `encode` appends. It is called once, as pool work, after the parents and when the
 * budget has room, or not at all if the write is skipped. The budget never blocks this call.
 * `encode` runs outside the write's scope, so a NULL pool is the default pool there. */
static inline int lp_write_encoded(lp_pool *pool, const char *path, lp_encode_fn *encode, void *arg,
                                   const lp_write_options *options, lp_task **out);

/* Any thread may make the calls below, but one at a time. After an error, later calls return the
 * same and the write fails, whatever the encoder returns; so an encoder that cannot pass errors on
 * may ignore them. */

/* Copies the bytes to the output's position, over any that are there, and moves it past them. The
 * position is the end, unless you seek. It never blocks, unless the output streams. */
LP_API int lp_output_append(lp_output *output, const void *bytes, size_t size);

/* Sets the position, in bytes from the start, whatever the target is. It may lie past the end: the
 * next bytes then fill the gap with zeros. LP_ERR_LIMIT past LP_MAX_WRITE_SIZE. */
LP_API int lp_output_seek(lp_output *output, uint64_t position);

/* The position, and the end. Both are 0 for NULL. */
LP_API uint64_t lp_output_tell(const lp_output *output);
LP_API uint64_t lp_output_size(const lp_output *output);

/* From now on, the output goes to the file's draft while the encoder runs, so that it takes at most
 * about 18 MiB of memory. It can still seek anywhere. lp_output_append may then wait for the I/O
 * threads, but never for a task, and gives LP_ERR_IO or LP_ERR_CANCELLED once the write has ended
 * that way. It stays in memory for a FIFO, a device or a descriptor, or if no draft opens. */
LP_API int lp_output_stream(lp_output *output);

/* ---- All the writes of the process ---- */

/* Gets one detached write that did not succeed. `path` and `failure` last until it returns. */
typedef void lp_flush_fn(void *arg, const char *path, const lp_failure *failure);

/* Waits, as lp_wait does, for every write of any pool that was submitted before, whether or not
 * some fail. Each detached write that failed, or was skipped or cancelled, is reported by one
 * flush: it calls `report` (or NULL) on the caller, in the order of submission.
 * Returns the status of the first write that it reports. Otherwise 0, or LP_ERR_DEADLOCK if it had
 * to leave out a write that cannot finish before the caller does.
 * A run of a plan that has writes counts as a write. Its `path` is that of a write of it that
 * failed, or else "". */
LP_API int lp_io_flush(lp_flush_fn *report, void *arg);

typedef struct lp_io_options {
    /* Producers are held back while unwritten bytes amount to this. Default: 256 MiB. */
    size_t budget;
    /* How long a normal exit waits while no write makes progress. Default: 10 s. */
    uint64_t exit_timeout_ns;
    /* Writes in progress at once, not counting stalled ones. Default: 4. */
    size_t threads;
} lp_io_options;

/* Sets all the options, also for the writes that are already submitted. Starts no thread. */
static inline int lp_io_configure(const lp_io_options *options);

/* ---- Exports behind the inline calls ---- */

LP_API int lp_write_copy_sized(lp_pool *pool, const char *path, const void *bytes, size_t size,
                               const lp_write_options *options, size_t options_size, lp_task **out);
LP_API int lp_write_buffer_sized(lp_pool *pool, const char *path, const void *bytes, size_t size,
                                 const lp_write_options *options, size_t options_size,
                                 lp_task **out);
LP_API int lp_write_encoded_sized(lp_pool *pool, const char *path, lp_encode_fn *encode, void *arg,
                                  const lp_write_options *options, size_t options_size,
                                  lp_task **out);
LP_API int lp_io_configure_sized(const lp_io_options *options, size_t size);

static inline int lp_write_copy(lp_pool *pool, const char *path, const void *bytes, size_t size,
                                const lp_write_options *options, lp_task **out) {
    return lp_write_copy_sized(pool, path, bytes, size, options, sizeof *options, out);
}

static inline int lp_write_buffer(lp_pool *pool, const char *path, const void *bytes, size_t size,
                                  const lp_write_options *options, lp_task **out) {
    return lp_write_buffer_sized(pool, path, bytes, size, options, sizeof *options, out);
}

static inline int lp_write_encoded(lp_pool *pool, const char *path, lp_encode_fn *encode, void *arg,
                                   const lp_write_options *options, lp_task **out) {
    return lp_write_encoded_sized(pool, path, encode, arg, options, sizeof *options, out);
}

static inline int lp_io_configure(const lp_io_options *options) {
    return lp_io_configure_sized(options, sizeof *options);
}

#ifdef __cplusplus
}
#endif

#endif
