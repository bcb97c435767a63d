#include "nanothread/pools.h"

#include "nanothread/exceptions.h"
#include "nanothread/library.h"
#include "nanothread/thread_ids.h"

#include <algorithm>
#include <atomic>

namespace dropin {
namespace {

// The shared pool is never freed. Destroying it stops its workers and its next use restarts them,
// so no thread can be left with a dangling pointer to it.
struct Shared {
    // The pool while it is in service. Written under Transition; its release store pairs with the
    // acquire load in serving().
    std::atomic<lp_pool *> serving{nullptr};
    // The pool, in service or not. Set once; that releases it to the acquire loads in
    // shared_pool().
    std::atomic<lp_pool *> pool{nullptr};
    // The automatic number of workers, once somebody has asked. Clients size arrays by the answer,
    // so it holds until the pool is destroyed. Any thread writes it; it guards no other data.
    std::atomic<uint32_t> automatic{LP_AUTOMATIC_SIZE};
    // 0, or the mark of the process in which a thread holds Transition.
    std::atomic<uint64_t> holder{0};
} shared;

// Held to start or stop the shared pool. Unlike a mutex, it is free in a child that was forked
// while another thread held it, since it bears the mark of the parent.
class Transition {
  public:
    Transition() {
        const uint64_t mark = uint64_t{lp__fork_epoch} + 1;
        // Acquire pairs with the release in the previous holder's destructor.
        while (shared.holder.exchange(mark, std::memory_order_acquire) == mark)
            lp__thread_nap();
    }
    ~Transition() {
        shared.holder.store(0, std::memory_order_release);
    }
    Transition(const Transition &) = delete;
    Transition &operator=(const Transition &) = delete;
};

lp_pool *serving() {
    return shared.serving.load(std::memory_order_acquire);
}

uint32_t exact_workers(uint32_t workers) {
    if (workers == LP_AUTOMATIC_SIZE)
        return std::min<uint32_t>(lp__default_threads() - callers_in_size, LP_MAX_THREADS - 1);
    if (workers < LP_MAX_THREADS)
        return workers;
    lp__log("nanothread: a pool has at most %d threads", LP_MAX_THREADS);
    return LP_MAX_THREADS - 1;
}

uint32_t automatic_shared_workers() {
    uint32_t known = shared.automatic.load(std::memory_order_relaxed);
    if (known != LP_AUTOMATIC_SIZE)
        return known;
    const uint32_t found = exact_workers(LP_AUTOMATIC_SIZE);
    return shared.automatic.compare_exchange_strong(known, found, std::memory_order_relaxed)
               ? found
               : known;
}

// On an error, the pool goes on with the workers that it has. If the size was our choice, it gives
// half of them back, since they may have been the last threads that the process could start.
void resize(lp_pool *pool, uint32_t workers, bool automatic) {
    const int status = lp__pool_set_workers(pool, workers);
    if (!status)
        return;
    if (automatic)
        lp__pool_set_workers(pool, (lp__pool_workers(pool) + 1) / 2);
    lp__log("nanothread: a pool has %u of %u workers: %s", lp__pool_workers(pool), workers,
            lp_strerror(status));
}

lp_pool *create_empty(bool flush_to_zero) {
    lp_pool_options options{};
    options.no_workers = 1;
    options.flush_to_zero = flush_to_zero;
    options.slots = LP_MAX_SLOTS;
    options.rescue = 1; // OpenEXR releases its tasks, and then blocks until they have run
    lp_pool *pool = nullptr;
    if (lp_pool_create(&options, &pool) != 0)
        return nullptr;
    if (prepare_ids(pool))
        return pool;
    lp_pool_destroy(pool);
    return nullptr;
}

// Puts the shared pool in service, unless another thread has. NULL if memory has run out.
lp_pool *start_shared(uint32_t workers, bool automatic) {
    lp_pool *pool = shared_pool();
    if (!pool)
        return nullptr;
    if (const Transition transition; !serving()) {
        resize(pool, workers, automatic);
        shared.serving.store(pool, std::memory_order_release);
    }
    return pool;
}

int stop_shared() {
    if (lp_pool *pool = serving()) {
        if (const int status = lp_pool_wait(pool))
            return status;
        // The pool stays in service until its workers have left, so its tasks need no Transition.
        if (const Transition transition; serving()) {
            resize(pool, 0, false);
            shared.serving.store(nullptr, std::memory_order_release);
        }
        // A stale entry, in a queue or in a spare's hands, would keep a task's exception alive.
        lp__pool_flush(pool);
        lp__help_until(pool, lp__spares_are_idle, pool);
    }
    shared.automatic.store(LP_AUTOMATIC_SIZE, std::memory_order_relaxed);
    return 0;
}

// A client's stopping criterion, kept from throwing through the scheduler.
struct Criterion {
    lp_pool *pool;
    bool (*done)(void *);
    void *arg;
    std::exception_ptr thrown;

    static bool poll(void *self) noexcept {
        auto &criterion = *static_cast<Criterion *>(self);
        const InCallback calling(criterion.pool);
        bool met = true;
        if (!criterion.thrown)
            criterion.thrown = capture([&] { met = criterion.done(criterion.arg); });
        return met;
    }
};

} // namespace

// Creating a pool may need the loader's lock, so this comes before any Transition.
lp_pool *shared_pool() {
    lp_pool *known = shared.pool.load(std::memory_order_acquire);
    if (known)
        return known;
    lp_pool *created = create_empty(true);
    if (!created || shared.pool.compare_exchange_strong(known, created, std::memory_order_acq_rel))
        return created;
    lp_pool_destroy(created);
    return known;
}

lp_pool *create_pool(uint32_t workers, bool flush_to_zero) {
    lp_pool *pool = create_empty(flush_to_zero);
    if (pool)
        resize(pool, exact_workers(workers), workers == LP_AUTOMATIC_SIZE);
    else
        lp__log("nanothread: no memory for a new pool; the shared pool takes its place");
    return pool;
}

uint32_t count_workers(lp_pool *pool) {
    if (!pool)
        pool = serving();
    return pool ? std::max(lp__pool_workers(pool), held_id(pool)) : automatic_shared_workers();
}

void set_workers(lp_pool *pool, uint32_t workers) {
    const InWait waiting;
    const uint32_t exact = exact_workers(workers);
    const bool automatic = workers == LP_AUTOMATIC_SIZE;
    if (!pool)
        pool = serving();
    if (!pool)
        pool = start_shared(exact, automatic);
    if (pool) // even after start_shared, in case another thread got there first
        resize(pool, exact, automatic);
    else
        lp__log("nanothread: no memory for the shared pool; its size is unchanged");
}

lp_pool *resolve(lp_pool *pool) {
    if (!pool)
        pool = serving();
    return pool ? pool : start_shared(automatic_shared_workers(), true);
}

} // namespace dropin

uint32_t core_count() {
    return lp__default_threads();
}

uint32_t performance_core_count() {
    return lp__default_threads();
}

void pool_destroy(lp_pool *pool) {
    const dropin::InWait waiting;
    if (const int status = pool ? lp_pool_destroy(pool) : dropin::stop_shared())
        lp__log("nanothread: pool_destroy has no effect: %s", lp_strerror(status));
}

void pool_work_until(lp_pool *pool, bool (*done)(void *), void *arg) {
    if (!done)
        return lp__log("nanothread: pool_work_until needs a stopping criterion");
    if (!pool && !dropin::serving())
        return; // as on stock: there is no pool to help yet
    const dropin::InWait waiting;
    dropin::Criterion criterion{pool, done, arg, nullptr};
    // Returning early would tell the client that its condition holds, so an error means polling.
    while (!dropin::Criterion::poll(&criterion)) {
        lp_pool *target = dropin::resolve(pool);
        if (target && lp__help_until(target, dropin::Criterion::poll, &criterion) == 0)
            break;
        lp__thread_nap();
    }
    if (criterion.thrown)
        std::rethrow_exception(criterion.thrown);
}
