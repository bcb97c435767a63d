/* Clocks, spinning and the floating-point mode, on x86-64 and AArch64. */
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

/* ---- The floating-point mode: rounding, precision, traps and denormals, but not the flags ---- */

typedef uint64_t lp__float_mode;

#if defined(__x86_64__)
/* The x87's control word lies above MXCSR. */
#define LP_FLOAT_DEFAULT (UINT64_C(0x037f) << 32 | 0x1f80)
#define LP_FLOAT_FLUSH 0x8040u /* flush results, and treat operands as zero */
#define LP_MXCSR_FLAGS 0x3fu

static inline lp__float_mode lp__float_get(void) {
    uint16_t x87;
    __asm__ volatile("fnstcw %0" : "=m"(x87));
    return (uint64_t)x87 << 32 | (__builtin_ia32_stmxcsr() & ~LP_MXCSR_FLAGS);
}
#elif defined(__aarch64__)
#define LP_FLOAT_DEFAULT UINT64_C(0)
#define LP_FLOAT_FLUSH 0x1000000u /* FPCR.FZ */

static inline lp__float_mode lp__float_get(void) {
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control;
}
#else
#error "libpool supports x86-64 and AArch64"
#endif

void lp__float_set(lp__float_mode mode);

/* Sets the default mode, and clears the flags too. */
void lp__float_reset(void);

/* Returns the mode that the calling thread had. Reading it is much cheaper than setting it. */
static inline lp__float_mode lp__float_switch(lp__float_mode mode) {
    lp__float_mode before = lp__float_get();
    if (before != mode)
        lp__float_set(mode);
    return before;
}
