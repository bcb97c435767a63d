/* What the lock-free parts need from the system. src/pool/os/ provides it, and so does the model
 * checker. */
#ifndef LP_QUEUE_HOST_H
#define LP_QUEUE_HOST_H

#include "queue/atomic.h"

#define LP_FOREVER UINT64_MAX

/* Sleeps while `*word` is `expected`, until woken or until CLOCK_MONOTONIC reaches `deadline_ns`.
 * It may also return for no reason, and it orders no memory. */
void lp__futex_wait(LP_ATOMIC(uint32_t) *word, uint32_t expected, uint64_t deadline_ns);
void lp__futex_wake_all(LP_ATOMIC(uint32_t) *word);

/* Memory straight from the system, aligned to its size, which is a power of two. NULL if out. */
void *lp__pages_map(size_t size);
void lp__pages_unmap(void *pages, size_t size);

#endif
