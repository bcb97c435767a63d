#include "base/os/processor.h"

#include <time.h>

uint64_t lp__now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * LP_SECOND_NS + (uint64_t)now.tv_nsec;
}

#if defined(__x86_64__)
#define X87_TRAP_MASKS 0x3fu

void lp__float_set(lp__float_mode mode) {
    uint16_t x87 = (uint16_t)(mode >> 32);
    if (~x87 & X87_TRAP_MASKS) /* a flag that was raised while masked would trap now */
        __asm__ volatile("fnclex");
    __asm__ volatile("fldcw %0" : : "m"(x87));
    __builtin_ia32_ldmxcsr((uint32_t)mode | (__builtin_ia32_stmxcsr() & LP_MXCSR_FLAGS));
}

void lp__float_reset(void) {
    __asm__ volatile("fninit");
    __builtin_ia32_ldmxcsr((uint32_t)LP_FLOAT_DEFAULT);
}
#else
void lp__float_set(lp__float_mode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}

void lp__float_reset(void) {
    __asm__ volatile("msr fpsr, xzr");
    lp__float_set(LP_FLOAT_DEFAULT);
}
#endif
