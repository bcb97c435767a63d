/* Seeing what libpool does: a trace for Perfetto, a dump of the unfinished tasks, and counters.
 * The rules at the top of pool.h hold here too. docs/tracing.md has examples.
 *
 * A trace and a dump cover all pools, but only *tracked* tasks: those submitted while a trace is
 * recording, while lp_track_tasks is on, or with LP_STALL_SECONDS in the environment. */
#ifndef LP_TRACE_H
#define LP_TRACE_H

#include <pool/pool.h>

#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The trace ---- */

/* Empties or creates the file, and records until lp_trace_stop or a normal exit. A forked child
 * does not record, and leaves the file alone. Events past `max_bytes` of memory (0: 64 MiB; else
 * from 4 KiB to 1 TiB) are dropped and counted. LP_TRACE=path in the environment makes this call
 * when the first pool is created.
 * LP_ERR_STATE if a trace is recording. LP_ERR_IO, with the reason in the log, if the file cannot
 * be written or another process is tracing to it. */
LP_API int lp_trace_start(const char *path, size_t max_bytes);

/* Ends the trace and writes it as Chrome-format JSON. It waits for no task: calls in progress are
 * marked as unfinished. LP_ERR_STATE if none is recording. After LP_ERR_IO (with the reason in the
 * log) or LP_ERR_MEMORY (the file lacks its arrows), the trace has ended all the same. While it
 * writes, fork(), lp_pool_counters and calls that create, resize or destroy a pool wait for it. */
LP_API int lp_trace_stop(void);

/* ---- The dump ---- */

/* Sets whether tasks that are submitted from now on are tracked even without a trace. */
LP_API int lp_track_tasks(bool on);

typedef enum lp_dump_format { LP_DUMP_TEXT = 0, LP_DUMP_DOT = 1 } lp_dump_format;

/* Writes and flushes what each unfinished tracked task is waiting for, oldest first. Tasks go on
 * meanwhile. The wording is for people, and may change.
 * LP_ERR_STATE if tracking is off and no tracked task is left. LP_ERR_IO if `out` fails. */
LP_API int lp_dump(FILE *out, lp_dump_format format);

/* ---- Counters ---- */

/* Counted since the pool was created, or in a forked child since the fork, tracked or not. */
typedef struct lp_counters {
    uint64_t tasks;  /* submitted; a loop is one, and lp_join is none */
    uint64_t steals; /* times that a thread took work from another thread's queue */
    uint64_t sleeps; /* times that a worker went to sleep */
    uint64_t spares; /* spare threads that were started; reusing one does not count */
} lp_counters;

/* Reads a pool's counters. They are exact only while the pool is idle. */
static inline int lp_pool_counters(lp_pool *pool, lp_counters *out);

/* ---- Exports behind the inline calls ---- */

LP_API int lp_pool_counters_sized(lp_pool *pool, lp_counters *out, size_t size);

static inline int lp_pool_counters(lp_pool *pool, lp_counters *out) {
    return lp_pool_counters_sized(pool, out, sizeof *out);
}

#ifdef __cplusplus
}
#endif

#endif
