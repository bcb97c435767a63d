// Pools, counted in workers. LP_AUTOMATIC_SIZE stands for libpool's default. NULL is the shared
// pool, which belongs to this library and is not libpool's default pool.
#pragma once

#include "nanothread/abi.h"

namespace dropin {

// What this generation adds to a pool's workers to get its size. The automatic size is the same in
// all of them, since clients split their work by it and not all expect 0.
extern const uint32_t callers_in_size;

// If memory has run out, this logs it and returns NULL, so that the client uses the shared pool.
lp_pool *create_pool(uint32_t workers, bool flush_to_zero);

// The caller's pool_thread_id() in the pool's work is no higher. Does not start the shared pool.
uint32_t count_workers(lp_pool *pool);

void set_workers(lp_pool *pool, uint32_t workers);

// Turns NULL into the shared pool, starting it if need be. NULL if memory has run out.
lp_pool *resolve(lp_pool *pool);

// The shared pool, without starting it. NULL if memory has run out.
lp_pool *shared_pool();

} // namespace dropin
