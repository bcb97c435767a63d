/* Every atomic operation and pause point goes through this header, so that the model checker can
 * swap it and still run the shipped source. For the same reason src/queue/ is also valid C++.
 *
 * Atomics are word-sized or smaller, so that none becomes a libatomic call. There are no standalone
 * fences, which ThreadSanitizer cannot see. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LP_CACHE_LINE 64

/* A plain task takes a few tens of nanoseconds, so its path is compiled as one function, without
 * what it rarely needs. */
#define LP_FLAT __attribute__((flatten))
#define LP_RARE __attribute__((noinline))

/* Fetches a line for writing, so that several misses overlap. Any address is allowed. */
static inline void lp__prefetch(const void *address) {
#if defined(__x86_64__)
    __asm__ volatile("prefetchw (%0)" : : "r"(address)); /* the builtin would only fetch to read */
#else
    __builtin_prefetch(address, 1);
#endif
}

#ifdef LP_MODEL_HEADER
#include LP_MODEL_HEADER
#else

#include <stdalign.h>
#include <stdatomic.h>

#define LP_ATOMIC(type) _Atomic(type)

/* The initial-exec model would need room in static TLS for the whole block of a plugin that links
 * us, its own variables included. In a program, the linker still makes each access direct. */
#define LP_THREAD_LOCAL _Thread_local __attribute__((tls_model("local-dynamic")))

/* A field that changes hands between threads without being atomic. The model checker tracks
 * these. */
#define LP_PLAIN(type) type

#define LP_RELAXED memory_order_relaxed
#define LP_ACQUIRE memory_order_acquire
#define LP_RELEASE memory_order_release
#define LP_ACQ_REL memory_order_acq_rel
#define LP_SEQ_CST memory_order_seq_cst

#define lp__load atomic_load_explicit
#define lp__store atomic_store_explicit
#define lp__exchange atomic_exchange_explicit
#define lp__fetch_add atomic_fetch_add_explicit
#define lp__fetch_sub atomic_fetch_sub_explicit
#define lp__fetch_or atomic_fetch_or_explicit
#define lp__fetch_and atomic_fetch_and_explicit
#define lp__cas atomic_compare_exchange_strong_explicit

/* LP_PAUSE names a point between two steps of a protocol. In a test build, the hook can hold a
 * thread there. A release build has no trace of it. */
#ifdef LP_TESTING
extern LP_ATOMIC(void (*)(const char *point)) lp__pause_hook;
static inline void lp__pause(const char *point) {
    void (*hook)(const char *) = lp__load(&lp__pause_hook, LP_RELAXED);
    if (hook)
        hook(point);
}
#define LP_PAUSE(point) lp__pause(point)
#else
#define LP_PAUSE(point) ((void)0)
#endif

#endif
