/* A worker's life: run entries, search, sleep, and leave when the pool shrinks. */
#include "pool/memory.h"
#include "pool/ready.h"
#include "pool/task.h"
#include "pool/topology.h"

#include <stdio.h>

/* A search lasts up to about what a sleep and a wake-up cost. Each one that fails halves the next.
 */
#define LONGEST_SEARCH_NS 50000
#define SHORTEST_SEARCH_NS 3000

/* In a pool with more threads than CPUs: how long a search with no CPU to spin on lasts. */
#define NAP_NS 100000
#define NAPS 4

typedef struct worker {
    lp__seat *seat;
    uint64_t search_ns;
} worker;

static bool is_surplus(void *arg) {
    lp__seat *seat = arg;
    /* seq_cst: after announcing sleep, against lp__workers_set's store and look at the sleepers. */
    return seat->number >= lp__load(&seat->pool->workers, LP_SEQ_CST);
}

static void wake_worker(lp_pool *pool, unsigned number) {
    if (!lp__idle_wake(&pool->idle, number))
        lp__ready_notify(pool);
}

static void note_place(lp__seat *seat) {
    lp__store(&seat->place, lp__cpu_place(lp__current_cpu()), LP_RELAXED);
}

/* ---- Idling ---- */

/* Whether the awake workers before this one, and a caller, already fill the CPUs. */
static bool lacks_cpu(const lp__seat *seat) {
    lp_pool *pool = seat->pool;
    if (seat->number + 1 < pool->cpus)
        return false;
    unsigned before = seat->number;
    for (unsigned word = 0; word * 64 < seat->number; word++) {
        uint64_t sleepers = lp__idle_sleepers(&pool->idle, word);
        if (word == seat->number / 64)
            sleepers &= ((uint64_t)1 << seat->number % 64) - 1;
        before -= (unsigned)__builtin_popcountll(sleepers);
    }
    return before > 0 && before + 1 >= pool->cpus;
}

/* Spinning would take the CPU from the threads that have work. While it naps the worker counts as
 * searching, so nobody wakes another, and it takes only the work that has lasted until it looks. */
static lp__entry *search_between_naps(lp__seat *seat) {
    lp_pool *pool = seat->pool;
    for (int nap = 0; nap < NAPS && lp__idle_searchers(&pool->idle) <= pool->cpus; nap++) {
        LP_ATOMIC(uint32_t) nobody_rings = 0;
        lp__futex_wait(&nobody_rings, 0, lp__now_ns() + NAP_NS);
        if (is_surplus(seat))
            break;
        lp__entry *entry = lp__ready_find(seat, NULL);
        if (entry)
            return entry;
    }
    return NULL;
}

static lp__entry *search(worker *self) {
    lp__seat *seat = self->seat;
    if (lacks_cpu(seat))
        return search_between_naps(seat);
    uint64_t search_ns = seat->pool->cpus > 1 ? self->search_ns : 0;
    for (uint64_t start = 0; !is_surplus(seat); lp__ready_linger(seat)) {
        lp__entry *entry = lp__ready_find(seat, NULL);
        if (entry)
            return entry;
        uint64_t now = lp__rough_ns();
        start = start ? start : now;
        if (now - start >= search_ns)
            break;
    }
    return NULL;
}

static void sleep_until_woken(worker *self) {
    lp__seat *seat = self->seat;
    lp__memory_flush();
    uint64_t start = lp__rough_ns();
    lp__idle_announce(&seat->pool->idle, seat->number);
    if (is_surplus(seat))
        wake_worker(seat->pool, seat->number);
    else if (lp__ready_has_work(seat->pool))
        lp__ready_notify(seat->pool);
    lp__count_one(&seat->sleeps);
    lp__idle_park(&seat->pool->idle, seat->number);
    note_place(seat);

    if (lp__rough_ns() - start < 2 * LONGEST_SEARCH_NS)
        self->search_ns = LONGEST_SEARCH_NS;
    else if (self->search_ns / 2 >= SHORTEST_SEARCH_NS)
        self->search_ns /= 2;
}

static void pass_on_work(lp_pool *pool) {
    if (lp__ready_has_sleeper(pool) && lp__ready_has_work(pool))
        lp__ready_notify(pool);
}

/* NULL if the worker has become surplus. */
static lp__entry *await_work(worker *self) {
    lp_pool *pool = self->seat->pool;
    lp__entry *entry;
    lp__idle_start_search(&pool->idle);
    while (!(entry = search(self)) && !is_surplus(self->seat))
        sleep_until_woken(self);
    if (lp__idle_stop_search(&pool->idle))
        pass_on_work(pool);
    return entry;
}

/* ---- Working ---- */

static void work_until_surplus(worker *self) {
    lp__seat *seat = self->seat;
    const lp__interrupt interrupt = {is_surplus, seat, true};
    lp__entry *next = NULL;
    while (!is_surplus(seat)) {
        lp__entry *entry = lp__ready_find(seat, next);
        if (!entry) {
            lp__seat_report(seat);
            entry = await_work(self);
        }
        next = entry ? lp__entry_run(seat, entry, &interrupt) : NULL;
    }
    lp__ready_push_child(seat, next);
    lp__ready_hand_over(seat);
    lp__slot_release(seat);
    lp__seat_report(seat);
}

/* Under the control lock. seq_cst: against scans of the seats, which must count one before anything
 * is put on it, and before the look at the pool's watchers. */
static void set_span(lp_pool *pool, unsigned span) {
    lp__store(&pool->worker_span, span, LP_SEQ_CST);
}

static void shrink_span(lp_pool *pool) {
    unsigned span = lp__load(&pool->worker_span, LP_RELAXED);
    while (span > 0 && !lp__seat_at(pool, span - 1)->has_thread)
        span--;
    set_span(pool, span);
}

/* False if the pool has grown again meanwhile. */
static bool leave(lp__seat *seat) {
    lp_pool *pool = seat->pool;
    LP_PAUSE("worker.leave");
    lp__control_lock();
    bool leaving = is_surplus(seat);
    if (leaving && !lp__pool_is_stopping(pool)) {
        pthread_detach(seat->thread);
        seat->has_thread = false;
        shrink_span(pool);
    }
    lp__control_unlock();
    lp__ring(&pool->watchers);
    return leaving;
}

/* The first CPU is left to the caller. */
static void pin(unsigned number) {
    int cpu = lp__pinned_cpu(number + 1);
    if (cpu < 0 || cpu >= LP_MAX_CPUS)
        return;
    lp__cpu_set only = {{0}};
    only.words[cpu / 64] = (uint64_t)1 << cpu % 64;
    lp__thread_bind(&only);
}

/* The hook runs as an outside thread, so that it leaves nothing in the seat's queues. */
static void call_hook(lp__seat *seat, lp_worker_fn *hook) {
    if (!hook)
        return;
    lp__control_lock(); /* only to wait until whoever started us has opened the pool */
    lp__control_unlock();
    lp__self.seat = NULL;
    lp__self.hook_of = seat->pool;
    hook(seat->pool->worker_arg, seat->number);
    lp__self.hook_of = NULL;
    lp__self.seat = seat;
}

static void *run_worker(void *arg) {
    worker self = {arg, SHORTEST_SEARCH_NS};
    lp__seat *seat = self.seat;
    char name[32];
    (void)snprintf(name, sizeof name, "lp-worker-%u", seat->number + 1);
    lp__thread_begin(name);
    if (seat->pool->pin)
        pin(seat->number);
    lp__set_flush(seat->pool->flush_to_zero);
    note_place(seat);
    lp__own_heap();
    lp__self.seat = seat;
    do {
        call_hook(seat, seat->pool->worker_start);
        work_until_surplus(&self);
        call_hook(seat, seat->pool->worker_stop);
    } while (!leave(seat));
    lp__self.seat = NULL; /* thread destructors may still call us */
    return NULL;
}

unsigned lp__worker_number(void) {
    const lp__seat *seat = lp__self.seat;
    return seat && seat->number < LP_FIRST_GUEST ? seat->number + 1 : 0;
}

unsigned lp__pool_workers(lp_pool *pool) {
    unsigned workers = lp__load(&pool->workers, LP_RELAXED);
    unsigned span = lp__load(&pool->worker_span, LP_RELAXED);
    return workers > span ? workers : span;
}

/* ---- Starting and stopping ---- */

static int start_worker(lp_pool *pool, unsigned number) {
    lp__seat *seat = lp__seat_ensure(pool, number);
    if (!seat)
        return LP_ERR_MEMORY;
    if (seat->has_thread)
        return 0; /* it was surplus, and has not left yet */
    lp__idle_add_worker(&pool->idle, number);
    /* seq_cst: against lp__seat_next, which must count the seat before it counts a task. */
    if (number >= lp__load(&pool->worker_seats, LP_RELAXED))
        lp__store(&pool->worker_seats, number + 1, LP_SEQ_CST);
    if (number >= lp__load(&pool->worker_span, LP_RELAXED))
        set_span(pool, number + 1);
    seat->has_thread = lp__thread_start(&seat->thread, pool->stack_size, run_worker, seat);
    if (!seat->has_thread)
        shrink_span(pool);
    return seat->has_thread ? 0 : LP_ERR_THREAD;
}

/* seq_cst, for each store of `workers`: against is_surplus. */
int lp__workers_set(lp_pool *pool, unsigned count) {
    unsigned before = lp__load(&pool->workers, LP_RELAXED);
    int error = 0;
    lp__store(&pool->workers, count, LP_SEQ_CST);
    for (unsigned number = before; number < count && !error; number++)
        if ((error = start_worker(pool, number)))
            lp__store(&pool->workers, count = number, LP_SEQ_CST);

    unsigned span = lp__load(&pool->worker_span, LP_RELAXED);
    for (unsigned number = count; number < span; number++)
        wake_worker(pool, number);
    if (count)
        lp__janitor_allow();
    return error;
}

void lp__workers_dismiss(lp_pool *pool) {
    /* seq_cst: against lp__pool_is_stopping. */
    lp__store(&pool->stopping, true, LP_SEQ_CST);
    lp__workers_set(pool, 0);
}

/* Once the workers are dismissed, only this call changes `has_thread` and the span. */
void lp__workers_join(lp_pool *pool) {
    unsigned span = lp__load(&pool->worker_span, LP_RELAXED);
    for (unsigned number = 0; number < span; number++) {
        lp__seat *seat = lp__seat_at(pool, number);
        if (seat->has_thread)
            pthread_join(seat->thread, NULL);
        seat->has_thread = false;
    }
    set_span(pool, 0);
    lp__ring(&pool->watchers);
}
