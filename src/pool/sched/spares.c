#include "pool/sched/spares.h"

#include "base/os/thread.h"
#include "pool/sched/state.h"

void lp__spares_reset(lp_pool *pool) {
    lp__spares *spares = &pool->spares;
    pthread_mutex_init(&spares->lock, NULL);
    spares->parked = (lp__list){0};
    spares->new_rescuers = 0;
    for (unsigned word = 0; word <= LP_MAX_SPARES / 64; word++)
        spares->numbers[word] = 0;
    lp__store(&spares->threads, 0, LP_RELAXED);
    lp__vacancies_init(&pool->vacancies);
    lp__store(&spares->paused_loops, 0, LP_RELAXED);
}

/* By default, a pool gets no spares if its program could tell: one with hooks, or with one thread.
 * Workers keep their slots, so the limit also leaves a slot for each spare. */
static uint32_t limit_of(lp_pool *pool) {
    uint32_t threads = lp__load(&pool->threads, LP_RELAXED), room = (uint32_t)pool->slots - threads;
    int option = pool->spares.option;
    if (!option && (threads > 1 || pool->spares.rescues) && !pool->worker_start &&
        !pool->worker_stop)
        option = LP_DEFAULT_SPARES;
    return option < 0 ? 0 : (uint32_t)option < room ? (uint32_t)option : room;
}

bool lp__spares_available(lp_pool *pool) {
    return lp__vacancy_spares(&pool->vacancies) < limit_of(pool);
}

static void give_job(lp__spares *spares, lp__parking *parking, lp__spare_job job) {
    lp__list_remove(&spares->parked, &parking->link);
    lp__store(&parking->job, job, LP_RELAXED);
    lp__futex_wake_all(&parking->job);
}

/* A lender's CPU is about to be free, but the kernel sees it busy. It would often queue the spare
 * on another busy one, and leave this one idle until its next tick. The spare takes the lock before
 * it goes on, so nothing that it runs sees the narrow mask. */
static void wake(lp__spares *spares, lp__parking *parking, lp__spare_job job) {
    lp__cpu_set cpus;
    bool is_lender = lp__own_thread && lp__load(&lp__own_thread->regions, LP_RELAXED);
    bool is_drawn = is_lender && lp__thread_draw_here(parking->thread, &cpus);
    give_job(spares, parking, job);
    if (is_drawn)
        lp__thread_let_go(parking->thread, &cpus);
}

/* Under the lock. The spare that parked last goes first, so that the others can retire. */
static bool summon(lp_pool *pool, lp__spare_job job) {
    lp__spares *spares = &pool->spares;
    if (lp__pool_is_stopping(pool))
        return false;
    if (spares->parked.last) {
        wake(spares, LP_CONTAINER(spares->parked.last, lp__parking, link), job);
        return true;
    }
    pthread_t thread;
    if (lp__load(&spares->threads, LP_RELAXED) >= LP_MAX_SPARES + 64 ||
        !lp__thread_start(&thread, pool->stack_size, spares->main, pool))
        return false;
    pthread_detach(thread);
    spares->new_rescuers += job == LP_SPARE_RESCUE;
    lp__fetch_add(&spares->threads, 1, LP_RELAXED);
    lp__count_one(&spares->started);
    return true;
}

static void summon_rescuer(lp_pool *pool) {
    if (!lp__vacancy_is_armed(&pool->vacancies))
        return;
    pthread_mutex_lock(&pool->spares.lock);
    if (lp__vacancy_is_armed(&pool->vacancies) && summon(pool, LP_SPARE_RESCUE))
        lp__vacancy_disarm(&pool->vacancies);
    pthread_mutex_unlock(&pool->spares.lock);
}

bool lp__spares_summon(lp_pool *pool) {
    bool is_coming = false;
    if (lp__vacancy_count(&pool->vacancies) > 0 && lp__spares_available(pool)) {
        pthread_mutex_lock(&pool->spares.lock);
        if (lp__spares_available(pool) && lp__vacancy_fill(&pool->vacancies)) {
            if ((is_coming = summon(pool, LP_SPARE_WORK)))
                lp__vacancy_add_spare(&pool->vacancies);
            else
                lp__vacancy_open(&pool->vacancies, 1);
        }
        pthread_mutex_unlock(&pool->spares.lock);
    }
    if (!is_coming)
        summon_rescuer(pool);
    return is_coming;
}

void lp__spares_arm_rescue(lp_pool *pool) {
    if (pool->spares.rescues && !lp__vacancy_is_armed(&pool->vacancies))
        lp__vacancy_arm(&pool->vacancies);
}

void lp__spares_stop(lp_pool *pool) {
    lp__spares *spares = &pool->spares;
    pthread_mutex_lock(&spares->lock);
    while (spares->parked.last)
        give_job(spares, LP_CONTAINER(spares->parked.last, lp__parking, link), LP_SPARE_END);
    for (uint32_t threads; (threads = lp__load(&spares->threads, LP_RELAXED));) {
        pthread_mutex_unlock(&spares->lock);
        lp__futex_wait(&spares->threads, threads, LP_FOREVER);
        pthread_mutex_lock(&spares->lock);
    }
    if (lp__vacancy_is_armed(&pool->vacancies))
        lp__vacancy_disarm(&pool->vacancies);
    pthread_mutex_unlock(&spares->lock);
}

/* ---- For a spare ---- */

lp__spare_job lp__spare_arrive(lp_pool *pool, unsigned *number) {
    lp__spares *spares = &pool->spares;
    pthread_mutex_lock(&spares->lock);
    for (*number = 0; spares->numbers[*number / 64] >> *number % 64 & 1;)
        ++*number;
    spares->numbers[*number / 64] |= (uint64_t)1 << *number % 64;
    bool is_rescuer = spares->new_rescuers > 0;
    spares->new_rescuers -= is_rescuer;
    pthread_mutex_unlock(&spares->lock);
    return is_rescuer ? LP_SPARE_RESCUE : LP_SPARE_WORK;
}

void lp__spare_park(lp_pool *pool, lp__parking *parking, lp__spare_job done) {
    lp__spares *spares = &pool->spares;
    pthread_mutex_lock(&spares->lock);
    bool stays = !lp__pool_is_stopping(pool);
    parking->thread = pthread_self();
    lp__store(&parking->job, stays ? LP_SPARE_PARKED : LP_SPARE_END, LP_RELAXED);
    if (stays)
        lp__list_append(&spares->parked, &parking->link);
    if (done == LP_SPARE_WORK)
        lp__vacancy_remove_spare(&pool->vacancies);
    else
        lp__spares_arm_rescue(pool);
    pthread_mutex_unlock(&spares->lock);
}

lp__spare_job lp__spare_await_job(lp_pool *pool, lp__parking *parking) {
    uint64_t deadline = lp__now_ns() + LP_SPARE_IDLE_NS;
    while (lp__load(&parking->job, LP_RELAXED) == LP_SPARE_PARKED && lp__now_ns() < deadline)
        lp__futex_wait(&parking->job, LP_SPARE_PARKED, deadline);
    pthread_mutex_lock(&pool->spares.lock); /* our summoner may still be touching `parking` */
    if (lp__load(&parking->job, LP_RELAXED) == LP_SPARE_PARKED)
        give_job(&pool->spares, parking, LP_SPARE_END);
    pthread_mutex_unlock(&pool->spares.lock);
    return (lp__spare_job)lp__load(&parking->job, LP_RELAXED);
}

void lp__spare_depart(lp_pool *pool, unsigned number) {
    lp__spares *spares = &pool->spares;
    pthread_mutex_lock(&spares->lock);
    spares->numbers[number / 64] &= ~((uint64_t)1 << number % 64);
    lp__fetch_sub(&spares->threads, 1, LP_RELAXED);
    lp__futex_wake_all(&spares->threads);
    pthread_mutex_unlock(&spares->lock);
}
