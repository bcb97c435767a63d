#include "base/os/processor.h"

#include <time.h>

uint64_t lp__now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * LP_SECOND_NS + (uint64_t)now.tv_nsec;
}

#if defined(__x86_64__)
#define FLUSH_BITS 0x8040u /* MXCSR: flush results, and treat operands as zero */

static uint64_t float_control(void) {
    return __builtin_ia32_stmxcsr();
}

static void set_float_control(uint64_t control) {
    __builtin_ia32_ldmxcsr((unsigned)control);
}
#elif defined(__aarch64__)
#define FLUSH_BITS 0x1000000u /* FPCR.FZ */

static uint64_t float_control(void) {
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control;
}

static void set_float_control(uint64_t control) {
    __asm__ volatile("msr fpcr, %0" : : "r"(control));
}
#else
#error "libpool supports x86-64 and AArch64"
#endif

void lp__restore_flush(uint64_t saved) {
    set_float_control((float_control() & ~(uint64_t)FLUSH_BITS) | saved);
}

uint64_t lp__set_flush(bool on) {
    uint64_t saved = float_control() & FLUSH_BITS;
    lp__restore_flush(on ? FLUSH_BITS : 0);
    return saved;
}
