/* What every part of the stress harness and the fuzzers uses: checks, random numbers and time. */
#ifndef STRESS_BASE_H
#define STRESS_BASE_H

#include "support/sanitizers.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The harness's own atomics are relaxed. A stronger one would order the threads itself, and so hide
 * from ThreadSanitizer an ordering that the library lacks. */
#define peek(object) atomic_load_explicit(object, memory_order_relaxed)
#define poke(object, value) atomic_store_explicit(object, value, memory_order_relaxed)
#define swap(object, value) atomic_exchange_explicit(object, value, memory_order_relaxed)
#define bump(object, amount) atomic_fetch_add_explicit(object, amount, memory_order_relaxed)

/* Prints "FAILED (check): ..." and aborts. */
__attribute__((format(printf, 2, 3))) _Noreturn void fail(const char *check, const char *format,
                                                          ...);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))

/* Fails unless a call of the library gives this result. */
#define EXPECT(call, expected) expect_result(call, expected, #call)
void expect_result(int result, int expected, const char *call);

/* ---- Random numbers: any value is a good state ---- */

typedef struct rng {
    uint64_t state;
} rng;

static inline uint64_t scramble(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9u;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebu;
    return x ^ (x >> 31);
}

static inline uint64_t rng_next(rng *random) {
    return scramble(random->state += 0x9e3779b97f4a7c15u);
}

/* From `low` to `high`, both included. */
static inline unsigned rng_range(rng *random, unsigned low, unsigned high) {
    return low + (unsigned)(((rng_next(random) >> 32) * ((uint64_t)high - low + 1)) >> 32);
}

static inline bool rng_one_in(rng *random, unsigned n) {
    return rng_range(random, 1, n) == 1;
}

/* Up to `limit`, with every order of magnitude about as likely. */
static inline unsigned rng_spread(rng *random, unsigned limit) {
    unsigned bits = 32 - (unsigned)__builtin_clz(limit | 1);
    return rng_range(random, 0, limit >> rng_range(random, 0, bits - 1));
}

/* ---- Time ---- */

uint64_t now_ns(void);
void spin_ns(uint64_t duration);
void sleep_ns(uint64_t duration);

/* Lets about this much time pass: short gaps are spun, since a sleep would overshoot them. */
void linger_ns(uint64_t duration);

/* One step of a polling loop that started with `*polls` at 0. It ends up mostly asleep. */
void back_off(unsigned *polls);

#endif
