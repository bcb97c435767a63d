/* Clocks, spinning and denormals, on x86-64 and AArch64. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define LP_SECOND_NS UINT64_C(1000000000)

uint64_t lp__now_ns(void); /* CLOCK_MONOTONIC */

/* A cheap clock for sizing chunks and spins: roughly nanoseconds, within a factor of two. */
static inline uint64_t lp__rough_ns(void) {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc() / 3;
#else
    return lp__now_ns();
#endif
}

/* One step of a spin loop. */
static inline void lp__cpu_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Sets whether the calling thread flushes denormals, and returns what lp__restore_flush needs. */
uint64_t lp__set_flush(bool on);
void lp__restore_flush(uint64_t saved);
