#include "nanothread/thread_ids.h"

#include "nanothread/library.h"
#include "nanothread/pools.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

namespace dropin {
namespace {

// Who has an id. A forked child reads the marks of its parent's threads as none.
struct alignas(8) Use {
    uint8_t epoch;
    bool is_borrowed;
    uint16_t owners;  // its worker, or for id 0 any outside threads
    uint32_t lenders; // callbacks that want it back after their wait
};

// Whoever takes or returns the id writes it.
struct alignas(64) IdLock {
    std::atomic<Use> use;
    static_assert(std::atomic<Use>::is_always_lock_free);
};

} // namespace

// A mapping, so only the ids in use take memory. Like its pool, it is reused and never freed.
struct IdTable {
    IdLock ids[LP_MAX_THREADS];
    lp_pool *pool; // these two are fixed once the table is listed
    IdTable *next;
};

namespace {

// Whoever creates a pool adds to it; that releases the table to the acquire load in table_of().
std::atomic<IdTable *> tables{nullptr};

IdTable *table_of(lp_pool *pool) {
    IdTable *table = tables.load(std::memory_order_acquire);
    while (table && table->pool != pool)
        table = table->next;
    return table;
}

// The naps grow, since a thread that polls often would look busy to the rescuer, and hold it off.
template <typename Attempt> void retry(const Attempt &attempt) {
    constexpr std::chrono::microseconds shortest{50}, longest{20000};
    for (auto nap = shortest; !attempt(); nap = std::min(nap + nap / 8, longest))
        std::this_thread::sleep_for(nap);
}

// False if `change` refuses.
template <typename Change> bool update(const Caller &holder, const Change &change) {
    std::atomic<Use> &word = holder.table->ids[holder.id].use;
    const auto epoch = static_cast<uint8_t>(lp__fork_epoch);
    for (Use seen = word.load(std::memory_order_relaxed);;) {
        Use use = seen.epoch == epoch ? seen : Use{epoch, false, 0, 0};
        if (!change(use))
            return false;
        // Acquires what the id's last holder wrote, and releases to the next in this same call.
        if (word.compare_exchange_weak(seen, use, std::memory_order_acq_rel,
                                       std::memory_order_relaxed))
            return true;
    }
}

bool enter(Use &use, bool borrows) {
    if (use.is_borrowed || (borrows && use.owners))
        return false;
    if (borrows)
        use.is_borrowed = true;
    else
        use.owners++;
    return true;
}

void leave(const Caller &holder, bool lends) {
    if (holder.epoch == lp__fork_epoch)
        update(holder, [&](Use &use) {
            if (holder.is_borrowed)
                use.is_borrowed = false;
            else
                use.owners--;
            use.lenders += lends ? 1 : 0;
            return true;
        });
}

// Id 0 comes last, since an outside thread may use it between callbacks too.
bool borrow(Caller &own, bool even_if_lent) {
    own.is_borrowed = true;
    for (uint32_t left = lp__pool_workers(own.table->pool) + 1; left > 0; left--) {
        own.id = left - 1;
        if (update(own,
                   [&](Use &use) { return (even_if_lent || !use.lenders) && enter(use, true); }))
            return true;
    }
    return false;
}

bool take_own(Caller &own) {
    own.is_borrowed = false;
    own.id = lp__worker_number();
    return !lp__is_spare() && update(own, [](Use &use) { return enter(use, false); });
}

uint32_t take_id(Caller &own) {
    lp_pool *pool = lp_current_pool();
    if (!pool)
        pool = own.pool ? own.pool : shared_pool();
    own.table = table_of(pool);
    if (!own.table)
        return 0; // there was no memory for a pool, so there is no spare either
    own.epoch = lp__fork_epoch;
    retry([&] { return take_own(own) || borrow(own, false) || borrow(own, true); });
    return own.id;
}

} // namespace

bool prepare_ids(lp_pool *pool) noexcept {
    if (table_of(pool))
        return true;
    auto *table = static_cast<IdTable *>(lp__map(sizeof(IdTable)));
    if (!table)
        return false;
    table->pool = pool;
    table->next = tables.load(std::memory_order_acquire);
    while (!tables.compare_exchange_weak(table->next, table, std::memory_order_acq_rel)) {
    }
    return true;
}

uint32_t held_id(lp_pool *pool) noexcept {
    const Caller &own = caller();
    return own.table && own.table->pool == pool ? own.id : 0;
}

void return_id() noexcept {
    Caller &own = caller();
    leave(own, false);
    own.table = nullptr;
}

void lend_id(const Caller &holder) noexcept {
    leave(holder, true);
}

void reclaim_id(Caller &holder) noexcept {
    const bool was_lent_here = holder.epoch == lp__fork_epoch;
    holder.epoch = lp__fork_epoch;
    const auto reenter = [&](Use &use) {
        use.lenders -= was_lent_here ? 1 : 0;
        return enter(use, holder.is_borrowed);
    };
    retry([&] { return update(holder, reenter); });
}

} // namespace dropin

uint32_t pool_thread_id() {
    dropin::Caller &own = dropin::caller();
    if (own.table)
        return own.id;
    return own.in_callback ? dropin::take_id(own) : lp__worker_number();
}
