#include "pool/pool.h"

#include "base/env.h"
#include "base/log.h"
#include "base/os/pages.h"
#include "base/os/room.h"
#include "base/sized.h"
#include "base/topology.h"
#include "pool/counters.h"
#include "pool/fork.h"
#include "pool/sched/visit.h"
#include "pool/sched/worker.h"
#include "pool/spare.h"
#include "pool/wait/wait.h"
#include "queue/records.h"
#include "trace/switch.h"

#define SMALLEST_STACK ((size_t)64 << 10)
#define LARGEST_STACK ((size_t)4 << 30)
#define SPARE_SLOTS 256

/* Under the control lock. A default pool is only reused as one, so that a thread that has just
 * resolved NULL gets a valid pool. */
static lp_pool *dead_pools, *dead_default_pools;
static size_t live_pools;
lp__default_settings lp__defaults;

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

/* ---- Size ---- */

static lp__cpu_share share_on(int node) {
    lp__cpu_share share = lp__cpu_share_read();
    if (node != LP_ANY_NODE)
        share.own = (unsigned)smaller(share.own, lp__node_cpus((unsigned)node));
    return share;
}

/* The default size: a thread for each CPU, if that leaves the program room. */
static unsigned threads_for(unsigned cpus, size_t stack_size) {
    static LP_ATOMIC(bool) logged; /* any thread; it publishes nothing */
    size_t workers = lp__room_for_threads(stack_size);
    if (cpus <= 2 || cpus - 1 <= workers)
        return cpus ? (unsigned)smaller(cpus, LP_MAX_THREADS) : 1;
    unsigned threads = (unsigned)smaller(workers ? workers + 1 : 2, LP_MAX_THREADS);
    if (!lp__exchange(&logged, true, LP_RELAXED))
        lp__log("the default size is %u threads instead of %u, to leave room under the limit on "
                "memory (ulimit -v or -d); LP_THREADS overrides that",
                threads, cpus);
    return threads;
}

static unsigned chosen_threads(void) {
    return (unsigned)lp__env_count("LP_THREADS", LP_MAX_THREADS);
}

static unsigned default_threads(int node, size_t stack_size) {
    unsigned threads = chosen_threads();
    return threads ? threads : threads_for(lp__cpus_within_quota(share_on(node)), stack_size);
}

unsigned lp__default_threads(void) {
    lp__process_prepare();
    return default_threads(LP_ANY_NODE, LP_DEFAULT_STACK_SIZE);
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

void lp__pool_bury(lp_pool *pool) {
    lp_pool **list = pool->is_default ? &dead_default_pools : &dead_pools;
    lp__set_state(pool, LP_POOL_DEAD);
    pool->next_dead = *list;
    *list = pool;
    live_pools--;
}

bool lp__any_pool_lives(void) {
    return live_pools > 0;
}

/* Most of a pool is tables for thousands of threads. As a mapping, it takes memory only for the
 * entries that are used. */
static lp_pool *new_pool(bool is_default) {
    lp_pool *pool = lp__map(sizeof *pool);
    if (!pool)
        return NULL;
    lp__add_root(pool, sizeof *pool);
    lp__idle_init(&pool->idle);
    lp__spares_reset(pool);
    lp__set_state(pool, LP_POOL_DEAD);
    pool->is_default = is_default;
    pool->next = lp__all_pools;
    return lp__all_pools = pool;
}

/* It passes over only the pools that a late thread is still inside. */
static lp_pool *take_dead_pool(bool is_default) {
    lp_pool **link = is_default ? &dead_default_pools : &dead_pools;
    while (*link && has_external(*link))
        link = &(*link)->next_dead;
    lp_pool *pool = *link;
    if (pool)
        *link = pool->next_dead;
    else
        pool = new_pool(is_default);
    live_pools += pool != NULL;
    return pool;
}

/* A pool to create, with every default filled in. */
typedef struct recipe {
    lp_pool_options options;
    int node;
    lp__cpu_share share;
    const lp__default_settings *defaults; /* as they were read, if it is the default pool */
    bool is_our_size; /* so the quota has been read, and it must not take the last threads there are
                       */
} recipe;

static int start_pool(lp_pool *pool, const recipe *wanted) {
    const lp_pool_options *options = &wanted->options;
    if (!lp__thread_ensure_external(pool, 0))
        return LP_ERR_MEMORY;
    pool->slots = options->slots;
    pool->stack_size = options->stack_size;
    pool->share = wanted->share;
    lp__store(&pool->cpus, wanted->share.own, LP_RELAXED);
    lp__store(&pool->quota_is_unread, !wanted->is_our_size, LP_RELAXED);
    pool->node = wanted->node;
    pool->pin = options->pin != 0;
    pool->float_mode = LP_FLOAT_DEFAULT | (options->flush_to_zero ? LP_FLOAT_FLUSH : 0);
    pool->worker_start = options->worker_start;
    pool->worker_stop = options->worker_stop;
    pool->worker_arg = options->worker_arg;
    pool->spares.option = options->spares;
    pool->spares.rescues = options->rescue != 0;
    pool->spares.main = lp__spare_main;
    lp__store(&pool->stopping, false, LP_RELAXED);
    lp__store(&pool->has_foreign_edge, false, LP_RELAXED);
    lp__counters_restart(pool);
    return set_size(pool, options->threads,
                    options->no_workers ? 0 : workers_for(options->threads));
}

static bool must_shrink(lp_pool *pool, const recipe *wanted, int error) {
    return error && pool && wanted->is_our_size && lp__load(&pool->workers, LP_RELAXED) > 1;
}

/* Under the control lock. Sets `*out` if there is a pool, which after an error is a smaller one. */
static int open_pool(const recipe *wanted, lp_pool **out) {
    lp_pool *pool = take_dead_pool(wanted->defaults != NULL);
    if (!pool)
        return LP_ERR_MEMORY;
    int error = start_pool(pool, wanted);
    if (error && lp__load(&pool->workers, LP_RELAXED) == 0) {
        lp__pool_bury(pool);
        return error;
    }
    lp__spares_arm_rescue(pool);
    lp__set_state(pool, LP_POOL_OPEN);
    if (wanted->defaults && !must_shrink(pool, wanted, error))
        lp__store(&lp__default_pool, pool, LP_RELEASE); /* release: to lp__pool_or_default. */
    *out = pool;
    return error;
}

/* Gives neither a pool nor an error if the default pool's options have changed meanwhile. */
static int open_unless_there(const recipe *wanted, lp_pool **out) {
    lp__control_lock();
    *out = wanted->defaults ? lp__load(&lp__default_pool, LP_RELAXED) : NULL;
    bool is_stale = wanted->defaults && wanted->defaults->changes != lp__defaults.changes;
    int error = *out || is_stale ? 0 : open_pool(wanted, out);
    lp__control_unlock();
    return error;
}

static int check_options(const lp_pool_options *options) {
    if ((options->no_workers && options->threads > 1) || (options->numa_node && !options->confine))
        return LP_ERR_INVALID;
    bool has_hooks = options->worker_start || options->worker_stop;
    bool has_room = !options->slots || options->slots != options->threads;
    bool has_spares = has_room && (options->spares ? options->spares > 0 : !has_hooks);
    if (options->spares < LP_NO_SPARES || (options->rescue && !has_spares))
        return LP_ERR_INVALID;
    if (options->threads > LP_MAX_THREADS || options->slots > LP_MAX_SLOTS ||
        options->spares > LP_MAX_SPARES)
        return LP_ERR_LIMIT;
    if (options->slots && (options->slots < 2 || options->slots < options->threads))
        return LP_ERR_LIMIT;
    if (options->stack_size &&
        (options->stack_size < SMALLEST_STACK || options->stack_size > LARGEST_STACK))
        return LP_ERR_LIMIT;
    return 0;
}

/* A rescue needs a slot for its spare. */
static size_t most_threads(size_t slots, bool rescues) {
    return slots - rescues;
}

static int fill_in_defaults(recipe *wanted) {
    lp_pool_options *options = &wanted->options;
    wanted->node = options->confine ? (int)smaller(options->numa_node, INT32_MAX) : LP_ANY_NODE;
    wanted->share = share_on(wanted->node);
    if (!wanted->share.own) {
        lp__log("NUMA node %u does not exist, or has no CPU that this process may use",
                options->numa_node);
        return LP_ERR_INVALID;
    }
    if (!options->stack_size)
        options->stack_size = LP_DEFAULT_STACK_SIZE;
    if (!options->threads)
        options->threads = options->no_workers ? 1 : chosen_threads();
    wanted->is_our_size = !options->threads;
    if (wanted->is_our_size) {
        wanted->share.own = lp__cpus_within_quota(wanted->share);
        options->threads = threads_for(wanted->share.own, options->stack_size);
    }
    if (!options->slots) {
        size_t most = options->threads > wanted->share.own ? options->threads : wanted->share.own;
        size_t spares = options->spares > 0 ? (size_t)options->spares : 0;
        options->slots = smaller(2 * most + SPARE_SLOTS + spares, LP_MAX_SLOTS);
    }
    options->threads =
        (unsigned)smaller(options->threads, most_threads(options->slots, options->rescue));
    return 0;
}

int lp__pool_check(const lp_pool_options *options) {
    int error = check_options(options);
    if (error || (error = lp__process_prepare()))
        return error;
    return fill_in_defaults(&(recipe){.options = *options});
}

static int create(lp_pool_options options, const lp__default_settings *defaults, lp_pool **out) {
    int error = check_options(&options);
    if (error || (error = lp__fork_prepare()))
        return error;
    lp__tracking_prepare();
    if (options.pin || lp__topology_is_given())
        lp__topology_load();
    recipe wanted = {.options = options, .defaults = defaults};
    if ((error = fill_in_defaults(&wanted)))
        return error;

    unsigned threads = wanted.options.threads;
    error = open_unless_there(&wanted, out);
    if (must_shrink(*out, &wanted, error)) {
        /* Nobody else has seen this pool, so its workers are idle and leave at once. */
        wanted.options.threads = lp__load(&(*out)->workers, LP_RELAXED) / 2 + 1;
        wanted.is_our_size = false;
        lp_pool_destroy(*out);
        open_unless_there(&wanted, out);
    }
    if (error && *out)
        log_smaller_pool(*out, threads, error);
    return *out ? 0 : error;
}

int lp_pool_create_sized(const lp_pool_options *options, size_t size, lp_pool **out) {
    if (!out)
        return LP_ERR_INVALID;
    *out = NULL;
    lp_pool_options ours;
    int error = lp__read_sized(&ours, sizeof ours, options, size);
    return error ? error : create(ours, NULL, out);
}

/* `threads` is what a resize asks for, or 0. */
static int create_default(unsigned threads, lp_pool **out) {
    int error = lp__process_prepare();
    for (*out = NULL; !error && !*out;) {
        lp__control_lock();
        lp__default_settings read = lp__defaults;
        lp__control_unlock();
        if (threads) {
            read.options.threads = threads;
            read.options.no_workers = 0;
        }
        error = create(read.options, &read, out);
    }
    return error;
}

int lp__pool_resolve(lp_pool **pool) {
    *pool = lp__pool_or_default(*pool);
    return *pool ? 0 : create_default(0, pool);
}

int lp__pool_from_scope(lp_pool **pool, const lp_group *group) {
    if (!*pool)
        *pool = group && group->is_scope ? group->scope_pool : lp__scope_pool();
    if (*pool || !lp__scope_pool())
        return 0;
    /* The named scope uses the default pool, which NULL does not mean here. acquire: from the store
     * that publishes a new one. */
    *pool = lp__load(&lp__default_pool, LP_ACQUIRE);
    return *pool ? 0 : create_default(0, pool);
}

/* ---- Resizing ---- */

static int resize(lp_pool *pool, unsigned threads, unsigned workers) {
    lp__control_lock();
    size_t most = most_threads(pool->slots, pool->spares.rescues);
    int error = lp__is_closed(lp__state_of(pool)) ? LP_ERR_CLOSED
                : threads > most                  ? LP_ERR_LIMIT
                                                  : 0;
    if (!error && lp__state_of(pool) == LP_POOL_FORKED)
        lp__reopen_after_fork(pool);
    if (!error)
        error = set_size(pool, threads, workers);
    lp__control_unlock();
    return error;
}

static unsigned default_size_of(lp_pool *pool) {
    lp__control_lock();
    size_t most = most_threads(pool->slots, pool->spares.rescues), stack_size = pool->stack_size;
    int node = pool->node;
    lp__control_unlock();
    return (unsigned)smaller(default_threads(node, stack_size), most);
}

int lp_pool_resize(lp_pool *pool, unsigned threads) {
    if (threads > LP_MAX_THREADS)
        return LP_ERR_LIMIT;
    int error;
    do {
        lp_pool *resolved = lp__pool_or_default(pool);
        if (!resolved && (error = create_default(threads, &resolved)))
            return error;
        unsigned wanted = threads ? threads : default_size_of(resolved);
        error = resize(resolved, wanted, workers_for(wanted));
    } while (error == LP_ERR_CLOSED && !pool && !lp__scope_pool());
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
    } while (result == LP_ERR_CLOSED && !pool && !lp__scope_pool());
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

lp_pool *lp_current_pool(void) {
    return lp__own_frame ? lp__own_frame->thread->pool : NULL;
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
        if (*given || lp__scope_pool() || error != LP_ERR_CLOSED)
            return error;
    }
}
