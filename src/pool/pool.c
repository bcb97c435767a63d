/* A pool's life: creating, resizing, waiting until it is idle, destroying, and fork(). */
#include "pool/env.h"
#include "pool/memory.h"
#include "pool/ready.h"
#include "pool/topology.h"
#include "pool/wait.h"

#define SMALLEST_STACK ((size_t)64 << 10)
#define LARGEST_STACK ((size_t)4 << 30)
#define SPARE_SLOTS 256

/* Both are written under the control lock. */
LP_ATOMIC(lp_pool *) lp__default_pool;
static lp_pool *all_pools;

/* seq_cst, every access of `state`: submitters and guests each write something and then read it,
 * while lp_pool_destroy writes it and then reads what they wrote. */
static int state_of(lp_pool *pool) {
    return lp__load(&pool->state, LP_SEQ_CST);
}

static void set_state(lp_pool *pool, lp__pool_state state) {
    lp__store(&pool->state, (int)state, LP_SEQ_CST);
}

static bool is_closed(int state) {
    return state == LP_POOL_SEALED || state == LP_POOL_DEAD;
}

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

static bool has_guest(lp_pool *pool) {
    for (lp__seat *seat = NULL; (seat = lp__seat_next(pool, seat));)
        /* seq_cst: against a guest's borrowing and its look at the state. */
        if (lp__load(&seat->taken, LP_SEQ_CST))
            return true;
    return false;
}

/* A default pool is only reused as one, so a thread that has just resolved NULL gets a valid pool.
 */
static lp_pool *dead_pool(bool is_default) {
    for (lp_pool *pool = all_pools; pool; pool = pool->next)
        if (state_of(pool) == LP_POOL_DEAD && pool->is_default == is_default && !has_guest(pool))
            return pool;
    lp_pool *pool = lp__alloc_zeroed(sizeof *pool);
    if (!pool)
        return NULL;
    lp__idle_init(&pool->idle);
    set_state(pool, LP_POOL_DEAD);
    pool->is_default = is_default;
    pool->next = all_pools;
    return all_pools = pool;
}

/* Under the control lock. Sets `*out` if there is a pool, which after an error is a smaller one. */
static int open_pool(const lp_pool_options *options, unsigned cpus, bool is_default,
                     lp_pool **out) {
    lp__topology_load();
    lp_pool *pool = dead_pool(is_default);
    if (!pool || !lp__seat_ensure_guest(pool, 0))
        return LP_ERR_MEMORY;
    pool->slots = options->slots;
    pool->stack_size = options->stack_size;
    pool->cpus = cpus;
    pool->pin = options->pin != 0;
    pool->flush_to_zero = options->flush_to_zero != 0;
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
    set_state(pool, LP_POOL_OPEN);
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
    if (error || (error = lp__process_prepare()))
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

/* Under the control lock: forgets the workers that the parent process had, and returns how many. */
static unsigned reopen_after_fork(lp_pool *pool) {
    set_state(pool, LP_POOL_OPEN);
    return lp__exchange(&pool->workers, 0, LP_RELAXED);
}

static int resize(lp_pool *pool, unsigned threads, unsigned workers) {
    lp__control_lock();
    int error = is_closed(state_of(pool)) ? LP_ERR_CLOSED
                : threads > pool->slots   ? LP_ERR_LIMIT
                                          : 0;
    if (!error && state_of(pool) == LP_POOL_FORKED)
        reopen_after_fork(pool);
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
    /* seq_cst, both: a watcher's look, against a worker's leaving and against resizing. */
    return lp__load(&pool->worker_span, LP_SEQ_CST) <= lp__load(&pool->workers, LP_SEQ_CST);
}

int lp__pool_set_workers(lp_pool *pool, unsigned workers) {
    int error = workers >= LP_MAX_THREADS ? LP_ERR_LIMIT : lp__pool_resolve(&pool);
    if (error)
        return error;
    error = resize(pool, workers + 1, workers);
    lp__ring(&pool->watchers); /* another caller may be waiting for workers that now stay */
    if (!lp__inside_pool(pool))
        lp__wait_run(&(lp__wait){.done = has_no_surplus, .arg = pool, .watchers = &pool->watchers});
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
        if (state_of(resolved) == LP_POOL_DEAD)
            result = LP_ERR_CLOSED;
        lp__control_unlock();
    } while (result == LP_ERR_CLOSED && !pool);
    return result;
}

int lp_pool_threads(lp_pool *pool) {
    lp_pool *known = lp__pool_or_default(pool);
    if (known && state_of(known) != LP_POOL_DEAD)
        return (int)lp__load(&known->threads, LP_RELAXED);
    return read_size(pool, false);
}

int lp_pool_slots(lp_pool *pool) {
    lp_pool *known = lp__pool_or_default(pool);
    return lp__working_seat(known) ? (int)known->slots : read_size(pool, true);
}

/* ---- Counting tasks ---- */

void lp__finished_outside(lp_pool *pool) {
    /* seq_cst: against is_idle, and before the look at the watchers. */
    lp__fetch_add(&pool->finished, 1, LP_SEQ_CST);
    lp__ring(&pool->watchers);
}

/* If no worker starts, the pool stays as it was, and the next submission tries again. */
static int start_workers_after_fork(lp_pool *pool) {
    lp__control_lock();
    unsigned threads = lp__load(&pool->threads, LP_RELAXED), workers = 0;
    int error = 0;
    if (state_of(pool) == LP_POOL_FORKED) {
        workers = lp__exchange(&pool->workers, 0, LP_RELAXED);
        error = set_size(pool, threads, workers);
        if (!error || lp__load(&pool->workers, LP_RELAXED)) {
            set_state(pool, LP_POOL_OPEN);
        } else {
            lp__store(&pool->workers, workers, LP_RELAXED);
            lp__store(&pool->threads, threads, LP_RELAXED);
        }
    }
    bool failed = state_of(pool) == LP_POOL_FORKED;
    lp__control_unlock();
    if (error && !failed)
        log_smaller_pool(pool, threads, error);
    return failed ? error : 0;
}

/* Returns the state that the pool was then in. */
static int count_from_outside(lp_pool *pool) {
    /* seq_cst: either we see that the pool is sealed, or lp_pool_destroy sees this task. */
    lp__fetch_add(&pool->submitted, 1, LP_SEQ_CST);
    LP_PAUSE("pool.admit");
    return state_of(pool);
}

int lp__admit_from_outside(lp_pool **given) {
    for (;;) {
        lp_pool *pool = *given;
        int error = pool ? 0 : lp__pool_resolve(&pool);
        if (error)
            return error;
        int state = count_from_outside(pool);
        error = state == LP_POOL_FORKED ? start_workers_after_fork(pool)
                : is_closed(state)      ? LP_ERR_CLOSED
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

/* The finishes are summed first. Each one that is counted shows us its own submission and every
 * submission that the task made, so equal sums mean that there was a moment with no task at all. */
static bool is_idle(void *arg) {
    lp_pool *pool = arg;
    /* seq_cst: a watcher's look, against lp__seat_report and lp__finished_outside. */
    uint64_t finished = lp__load(&pool->finished, LP_SEQ_CST);
    for (lp__seat *seat = NULL; (seat = lp__seat_next(pool, seat));)
        finished += lp__load(&seat->finished, LP_SEQ_CST);
    LP_PAUSE("pool.sum");
    /* seq_cst: against lp__admit_from_outside. */
    uint64_t submitted = lp__load(&pool->submitted, LP_SEQ_CST);
    for (lp__seat *seat = NULL; (seat = lp__seat_next(pool, seat));)
        submitted += lp__load(&seat->submitted, LP_RELAXED);
    return finished == submitted;
}

static int wait_until_idle(lp_pool *pool) {
    return lp__wait_run(&(lp__wait){.done = is_idle,
                                    .arg = pool,
                                    .is_costly = true,
                                    .watchers = &pool->watchers,
                                    .any_work_of = pool,
                                    .roster = &pool->roster});
}

int lp_pool_wait(lp_pool *pool) {
    if (!(pool = lp__pool_or_default(pool)))
        return 0;
    return lp__inside_pool(pool) ? LP_ERR_DEADLOCK : wait_until_idle(pool);
}

int lp__help_until(lp_pool *pool, bool (*done)(void *), void *arg) {
    int error = done ? lp__pool_resolve(&pool) : LP_ERR_INVALID;
    return error ? error : lp__wait_run(&(lp__wait){.done = done, .arg = arg, .any_work_of = pool});
}

static bool has_no_entry(void *pool) {
    return !lp__ready_has_work(pool);
}

int lp__pool_flush(lp_pool *pool) {
    return lp__help_until(pool, has_no_entry, pool);
}

/* ---- Destroying ---- */

static int begin_draining(lp_pool *pool) {
    lp__control_lock();
    if (state_of(pool) == LP_POOL_FORKED)
        reopen_after_fork(pool);
    bool open = state_of(pool) == LP_POOL_OPEN;
    if (open)
        set_state(pool, LP_POOL_DRAINING);
    lp__control_unlock();
    return open ? 0 : LP_ERR_CLOSED;
}

static void seal(lp_pool *pool) {
    LP_PAUSE("pool.seal");
    lp__control_lock();
    if (pool->is_default)
        lp__store(&lp__default_pool, NULL, LP_RELAXED);
    set_state(pool, LP_POOL_SEALED);
    lp__control_unlock();
}

/* A submission that races with the sealing is either refused or waited for. This fails only if such
 * a late task depends on the caller; the pool then stays open. */
static int drain(lp_pool *pool) {
    lp__roster_visit(&pool->roster, 0, lp__manual_abandon_listed, NULL);
    int error = wait_until_idle(pool);
    if (!error) {
        seal(pool);
        error = wait_until_idle(pool);
    }
    if (error) {
        lp__control_lock();
        set_state(pool, LP_POOL_OPEN);
        if (pool->is_default && !lp__pool_or_default(NULL)) /* release: to that call. */
            lp__store(&lp__default_pool, pool, LP_RELEASE);
        lp__control_unlock();
    }
    return error;
}

int lp_pool_destroy(lp_pool *pool) {
    if (!(pool = lp__pool_or_default(pool)))
        return 0;
    if (lp__inside_pool(pool) || (lp__self.frame && lp__roster_needs_caller(&pool->roster)))
        return LP_ERR_DEADLOCK;
    int error = begin_draining(pool);
    if (error || (error = drain(pool)))
        return error;

    lp__control_lock();
    lp__workers_dismiss(pool);
    lp__control_unlock();
    lp__workers_join(pool);
    lp__ready_sweep(pool);
    lp__track_let_go();

    lp__control_lock();
    set_state(pool, LP_POOL_DEAD);
    bool any_left = false;
    for (lp_pool *other = all_pools; other; other = other->next)
        any_left |= state_of(other) != LP_POOL_DEAD;
    if (!any_left)
        lp__janitor_stop();
    lp__control_unlock();
    return 0;
}

/* ---- fork() ---- */

/* The inherited tasks are dropped unseen: other threads may have been in the middle of them. */
static void empty_after_fork(lp_pool *pool) {
    for (lp__seat *seat = NULL; (seat = lp__seat_next(pool, seat));)
        lp__seat_reset(seat);
    for (int lane = 0; lane < LP_LANES; lane++)
        lp__stack_init(&pool->inbox[lane]);
    for (size_t word = 0; word < LP_MAX_SLOTS / 64; word++)
        lp__store(&pool->slots_taken[word], 0, LP_RELAXED);
    lp__idle_init(&pool->idle);
    lp__roster_init(&pool->roster);
    lp__store(&pool->urgent, 0, LP_RELAXED);
    lp__store(&pool->submitted, 0, LP_RELAXED);
    lp__store(&pool->finished, 0, LP_RELAXED);
    lp__store(&pool->slot_seekers, 0, LP_RELAXED);
    lp__store(&pool->worker_span, 0, LP_RELAXED);
    lp__counters_restart(pool);
}

void lp__pools_forked(void) {
    for (lp_pool *pool = all_pools; pool; pool = pool->next) {
        empty_after_fork(pool);
        bool closed = is_closed(state_of(pool));
        if (closed)
            lp__store(&pool->workers, 0, LP_RELAXED);
        set_state(pool, closed ? LP_POOL_DEAD : LP_POOL_FORKED);
    }
}
