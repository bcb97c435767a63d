// The numbers that pool_thread_id returns. Dr.Jit adds to an array of pool_size() accumulators by
// them, without atomics, so a spare can have no number of its own and must borrow one.
//
// Each id is a lock, which a callback takes when it first asks and keeps until it returns. A worker
// normally takes its own number, and outside threads share 0. Whoever has no id, or finds theirs
// borrowed, takes another one for itself alone.
#pragma once

#include <pool/pool.h>

namespace dropin {

// Makes the ids of a new pool. False if memory has run out.
bool prepare_ids(lp_pool *pool) noexcept;

// The id that the caller's callback holds in this pool, or 0.
uint32_t held_id(lp_pool *pool) noexcept;

struct IdTable;

// What a thread knows of the callback that it is in.
struct Caller {
    bool in_callback;
    bool is_borrowed;
    uint32_t id;
    unsigned epoch; // of the process in which it took the id
    lp_pool *pool;  // whose ids count outside any task; NULL is the shared pool
    IdTable *table; // NULL while it has no id
};

// Finding a library's thread-local takes a call, which the compiler would repeat at each use if it
// could see where the address comes from.
inline Caller &caller() {
    static thread_local Caller state{};
    Caller *address = &state;
    __asm__("" : "+r"(address));
    return *address;
}

void return_id() noexcept;
void lend_id(const Caller &holder) noexcept;
void reclaim_id(Caller &holder) noexcept;

// Around each call of a client's function. One that runs inline in another shares its id.
class InCallback {
  public:
    explicit InCallback(lp_pool *pool = nullptr) : own(caller()), is_nested(own.in_callback) {
        own.in_callback = true;
        if (!is_nested)
            own.pool = pool;
    }
    ~InCallback() {
        own.in_callback = is_nested;
        if (!is_nested && own.table)
            return_id();
    }
    InCallback(const InCallback &) = delete;
    InCallback &operator=(const InCallback &) = delete;

  private:
    Caller &own;
    const bool is_nested;
};

// Around each wait. The awaited work may need the waiter's id, so it is free meanwhile. Stock
// nanothread too runs other callbacks under the id of a thread that waits.
class InWait {
  public:
    InWait() : own(caller()), saved(own) {
        own = {};
        if (saved.table)
            lend_id(saved);
    }
    ~InWait() {
        if (saved.table)
            reclaim_id(saved);
        own = saved;
    }
    InWait(const InWait &) = delete;
    InWait &operator=(const InWait &) = delete;

  private:
    Caller &own;
    Caller saved;
};

} // namespace dropin
