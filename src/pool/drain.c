/* Waiting until a pool is idle, and destroying it. */
#include "pool/pool.h"
#include "pool/sched/manual.h"
#include "pool/sched/ready.h"
#include "pool/sched/steal.h"
#include "pool/sched/visit.h"
#include "pool/sched/worker.h"
#include "pool/task/scavenger.h"
#include "pool/task/track.h"
#include "pool/wait/wait.h"

static lp__own_count *next_count(void *pool, lp__own_count *last) {
    uint32_t number = last ? LP_CONTAINER(last, lp__thread_state, tasks)->number + 1 : 0;
    lp__thread_state *thread = lp__present_from(pool, number);
    return thread ? &thread->tasks : NULL;
}

static bool is_idle(void *pool) {
    return lp__count_is_idle(&((lp_pool *)pool)->tasks, next_count, pool);
}

static int wait_until_idle(lp_pool *pool) {
    return lp__wait_run(&(lp__wait){.done = is_idle,
                                    .arg = pool,
                                    .is_costly = true,
                                    .waiters = &pool->tasks.waiters,
                                    .any_work_of = pool,
                                    .list = &pool->listed});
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
    return !lp__pool_work(pool, 1);
}

int lp__pool_flush(lp_pool *pool) {
    return lp__help_until(pool, has_no_entry, pool);
}

/* ---- Destroying ---- */

static int begin_draining(lp_pool *pool) {
    lp__control_lock();
    if (lp__state_of(pool) == LP_POOL_FORKED)
        lp__reopen_after_fork(pool);
    bool open = lp__state_of(pool) == LP_POOL_OPEN;
    if (open)
        lp__set_state(pool, LP_POOL_DRAINING);
    lp__control_unlock();
    return open ? 0 : LP_ERR_CLOSED;
}

static void seal(lp_pool *pool) {
    LP_PAUSE("pool.seal");
    lp__control_lock();
    if (lp__load(&lp__default_pool, LP_RELAXED) == pool)
        lp__store(&lp__default_pool, NULL, LP_RELAXED);
    lp__set_state(pool, LP_POOL_SEALED);
    lp__control_unlock();
}

/* A submission that races with the sealing is either refused or waited for. This fails only if such
 * a late task depends on the caller; the pool then stays open. */
static int drain(lp_pool *pool) {
    lp__task_list_for_each(&pool->listed, 0, lp__manual_abandon_listed, NULL);
    int error = wait_until_idle(pool);
    if (!error) {
        seal(pool);
        error = wait_until_idle(pool);
    }
    if (error) {
        lp__control_lock();
        lp__set_state(pool, LP_POOL_OPEN);
        if (pool->is_default &&
            !lp__load(&lp__default_pool, LP_RELAXED)) /* release: to lp__pool_or_default. */
            lp__store(&lp__default_pool, pool, LP_RELEASE);
        lp__control_unlock();
    }
    return error;
}

int lp_pool_destroy(lp_pool *pool) {
    /* NULL is never a scope's pool here. acquire: from the store that publishes a default pool. */
    if (!pool && !(pool = lp__load(&lp__default_pool, LP_ACQUIRE)))
        return 0;
    if (lp__inside_pool(pool) || (lp__own_frame && lp__task_list_needs_caller(&pool->listed)))
        return LP_ERR_DEADLOCK;
    int error = begin_draining(pool);
    if (error || (error = drain(pool)))
        return error;

    lp__control_lock();
    lp__workers_dismiss(pool);
    lp__control_unlock();
    lp__notify(&pool->stop_waiters);
    lp__workers_join(pool);
    lp__spares_stop(pool);
    lp__ready_sweep(pool);
    lp__track_let_go();

    lp__control_lock();
    lp__pool_bury(pool);
    if (!lp__any_pool_lives())
        lp__scavenger_stop();
    lp__control_unlock();
    return 0;
}
