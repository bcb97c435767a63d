#include "pool/pool.h"

#include "base/alloc.h"
#include "base/env.h"
#include "base/log.h"
#include "base/process.h"
#include "base/sized.h"
#include "base/topology.h"
#include "pool/counters.h"
#include "pool/fork.h"
#include "pool/sched/visit.h"
#include "pool/sched/worker.h"
#include "pool/wait/wait.h"
#include "trace/switch.h"

#define SMALLEST_STACK ((size_t)64 << 10)
#define LARGEST_STACK ((size_t)4 << 30)
#define SPARE_SLOTS 256

lp_pool *lp__all_pools;

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

/* ---- Size ---- */

unsigned lp__default_threads(void) {
    uint64_t threads = lp__env_count("LP_THREADS", LP_MAX_THREADS);
    return (unsigned)(threads ? threads : smaller(lp__usable_cpus(), LP_MAX_THREADS));
}

/* Under the control lock. A pool of one thread still has a worker, unless `workers` is 0. */
static int set_size(lp_pool *pool, unsigned threads, unsigned workers) {
    int error = lp__workers_set(pool, workers);
    if (error)
        threads = lp__load(&pool->workers, LP_RELAXED) + 1;
    lp__store(&pool->threads, threads, LP_RELAXED);
    return error;
}

static unsigned workers_for(unsigned threads) {
    return threads > 1 ? threads - 1 : 1;
}

static void log_smaller_pool(lp_pool *pool, unsigned wanted, int error) {
    lp__log("the pool has %u threads instead of %u (%s)", lp__load(&pool->threads, LP_RELAXED),
            wanted, lp_strerror(error));
}

/* ---- Creating ---- */

static bool has_external(lp_pool *pool) {
    for (lp__thread_state *thread = NULL; (thread = lp__thread_next(pool, thread));)
        /* seq_cst: against an external thread's borrowing and its look at the state. */
        if (lp__load(&thread->taken, LP_SEQ_CST))
            return true;
    return false;
}

/* A default pool is only reused as one, so a thread that has just resolved NULL gets a valid
 * pool. */
static lp_pool *dead_pool(bool is_default) {
    for (lp_pool *pool = lp__all_pools; pool; pool = pool->next)
        if (lp__state_of(pool) == LP_POOL_DEAD && pool->is_default == is_default &&
            !has_external(pool))
            return pool;
    lp_pool *pool = lp__alloc_zeroed(sizeof *pool);
    if (!pool)
        return NULL;
    lp__idle_init(&pool->idle);
    lp__set_state(pool, LP_POOL_DEAD);
    pool->is_default = is_default;
    pool->next = lp__all_pools;
    return lp__all_pools = pool;
}

/* Under the control lock. Sets `*out` if there is a pool, which after an error is a smaller one. */
static int open_pool(const lp_pool_options *options, unsigned cpus, bool is_default,
                     lp_pool **out) {
    lp__topology_load();
    lp_pool *pool = dead_pool(is_default);
    if (!pool || !lp__thread_ensure_external(pool, 0))
        return LP_ERR_MEMORY;
    pool->slots = options->slots;
    pool->stack_size = options->stack_size;
    pool->cpus = cpus;
    pool->pin = options->pin != 0;
    pool->float_mode = LP_FLOAT_DEFAULT | (options->flush_to_zero ? LP_FLOAT_FLUSH : 0);
    pool->worker_start = options->worker_start;
    pool->worker_stop = options->worker_stop;
    pool->worker_arg = options->worker_arg;
    lp__store(&pool->stopping, false, LP_RELAXED);
    lp__store(&pool->has_foreign_edge, false, LP_RELAXED);
    lp__counters_restart(pool);

    int error =
        set_size(pool, options->threads, options->no_workers ? 0 : workers_for(options->threads));
    if (error && lp__load(&pool->workers, LP_RELAXED) == 0)
        return error;
    lp__set_state(pool, LP_POOL_OPEN);
    if (is_default) /* release: to lp__pool_or_default. */
        lp__store(&lp__default_pool, pool, LP_RELEASE);
    *out = pool;
    return error;
}

static int check_options(const lp_pool_options *options) {
    if (options->no_workers && options->threads > 1)
        return LP_ERR_INVALID;
    if (options->threads > LP_MAX_THREADS || options->slots > LP_MAX_SLOTS)
        return LP_ERR_LIMIT;
    if (options->slots && (options->slots < 2 || options->slots < options->threads))
        return LP_ERR_LIMIT;
    if (options->stack_size &&
        (options->stack_size < SMALLEST_STACK || options->stack_size > LARGEST_STACK))
        return LP_ERR_LIMIT;
    return 0;
}

static void fill_in_defaults(lp_pool_options *options, unsigned cpus) {
    if (!options->threads)
        options->threads = options->no_workers ? 1 : lp__default_threads();
    if (!options->slots) {
        size_t most = options->threads > cpus ? options->threads : cpus;
        options->slots = smaller(2 * most + SPARE_SLOTS, LP_MAX_SLOTS);
    }
    options->threads = (unsigned)smaller(options->threads, options->slots);
    if (!options->stack_size)
        options->stack_size = LP_DEFAULT_STACK_SIZE;
}

static int create(lp_pool_options options, bool is_default, lp_pool **out) {
    int error = check_options(&options);
    if (error || (error = lp__fork_prepare()))
        return error;
    lp__tracking_prepare();
    unsigned cpus = lp__usable_cpus();
    fill_in_defaults(&options, cpus);

    lp__control_lock();
    *out = is_default ? lp__pool_or_default(NULL) : NULL;
    if (!*out)
        error = open_pool(&options, cpus, is_default, out);
    lp__control_unlock();
    if (error && *out)
        log_smaller_pool(*out, options.threads, error);
    return *out ? 0 : error;
}

int lp_pool_create_sized(const lp_pool_options *options, size_t size, lp_pool **out) {
    if (!out)
        return LP_ERR_INVALID;
    *out = NULL;
    lp_pool_options ours;
    int error = lp__read_sized(&ours, sizeof ours, options, size);
    return error ? error : create(ours, false, out);
}

int lp__pool_resolve(lp_pool **pool) {
    *pool = lp__pool_or_default(*pool);
    return *pool ? 0 : create((lp_pool_options){0}, true, pool);
}

/* ---- Resizing ---- */

static int resize(lp_pool *pool, unsigned threads, unsigned workers) {
    lp__control_lock();
    int error = lp__is_closed(lp__state_of(pool)) ? LP_ERR_CLOSED
                : threads > pool->slots           ? LP_ERR_LIMIT
                                                  : 0;
    if (!error && lp__state_of(pool) == LP_POOL_FORKED)
        lp__reopen_after_fork(pool);
    if (!error)
        error = set_size(pool, threads, workers);
    lp__control_unlock();
    return error;
}

int lp_pool_resize(lp_pool *pool, unsigned threads) {
    if (threads > LP_MAX_THREADS)
        return LP_ERR_LIMIT;
    int error;
    do {
        lp_pool *resolved = lp__pool_or_default(pool);
        if (!resolved && (error = create((lp_pool_options){.threads = threads}, true, &resolved)))
            return error;
        unsigned wanted = threads;
        if (!wanted) {
            int slots = lp_pool_slots(resolved);
            wanted = (unsigned)smaller(lp__default_threads(), slots > 0 ? (size_t)slots : 1);
        }
        error = resize(resolved, wanted, workers_for(wanted));
    } while (error == LP_ERR_CLOSED && !pool);
    return error;
}

static bool has_no_surplus(void *arg) {
    lp_pool *pool = arg;
    /* seq_cst, both: a waiter's look, against a worker's leaving and against resizing. */
    return lp__load(&pool->worker_span, LP_SEQ_CST) <= lp__load(&pool->workers, LP_SEQ_CST);
}

int lp__pool_set_workers(lp_pool *pool, unsigned workers) {
    int error = workers >= LP_MAX_THREADS ? LP_ERR_LIMIT : lp__pool_resolve(&pool);
    if (error)
        return error;
    error = resize(pool, workers + 1, workers);
    lp__notify(&pool->tasks.waiters); /* another caller may be waiting for workers that now stay */
    if (!lp__inside_pool(pool))
        lp__wait_run(
            &(lp__wait){.done = has_no_surplus, .arg = pool, .waiters = &pool->tasks.waiters});
    return error;
}

/* Under the lock, since the pool may be the default one in the middle of being replaced. */
static int read_size(lp_pool *pool, bool slots) {
    int result;
    do {
        lp_pool *resolved = pool;
        if ((result = lp__pool_resolve(&resolved)))
            return result;
        lp__control_lock();
        result = slots ? (int)resolved->slots : (int)lp__load(&resolved->threads, LP_RELAXED);
        if (lp__state_of(resolved) == LP_POOL_DEAD)
            result = LP_ERR_CLOSED;
        lp__control_unlock();
    } while (result == LP_ERR_CLOSED && !pool);
    return result;
}

int lp_pool_threads(lp_pool *pool) {
    lp_pool *known = lp__pool_or_default(pool);
    if (known && lp__state_of(known) != LP_POOL_DEAD)
        return (int)lp__load(&known->threads, LP_RELAXED);
    return read_size(pool, false);
}

int lp_pool_slots(lp_pool *pool) {
    lp_pool *known = lp__pool_or_default(pool);
    return lp__working_thread(known) ? (int)known->slots : read_size(pool, true);
}

/* ---- Admitting tasks ---- */

/* If no worker starts, the pool stays as it was, and the next submission tries again. */
static int start_workers_after_fork(lp_pool *pool) {
    lp__control_lock();
    unsigned threads = lp__load(&pool->threads, LP_RELAXED), workers = 0;
    int error = 0;
    if (lp__state_of(pool) == LP_POOL_FORKED) {
        workers = lp__exchange(&pool->workers, 0, LP_RELAXED);
        error = set_size(pool, threads, workers);
        if (!error || lp__load(&pool->workers, LP_RELAXED)) {
            lp__set_state(pool, LP_POOL_OPEN);
        } else {
            lp__store(&pool->workers, workers, LP_RELAXED);
            lp__store(&pool->threads, threads, LP_RELAXED);
        }
    }
    bool failed = lp__state_of(pool) == LP_POOL_FORKED;
    lp__control_unlock();
    if (error && !failed)
        log_smaller_pool(pool, threads, error);
    return failed ? error : 0;
}

int lp__admit_from_outside(lp_pool **given) {
    for (;;) {
        lp_pool *pool = *given;
        int error = pool ? 0 : lp__pool_resolve(&pool);
        if (error)
            return error;
        lp__count_submit_outside(&pool->tasks);
        int state = lp__state_of(pool);
        error = state == LP_POOL_FORKED ? start_workers_after_fork(pool)
                : lp__is_closed(state)  ? LP_ERR_CLOSED
                                        : 0;
        if (!error) {
            *given = pool;
            return 0;
        }
        lp__finished_outside(pool);
        if (*given || error != LP_ERR_CLOSED)
            return error;
    }
}
