#include "stress/base.h"

#include <pool/pool.h>

#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#if UNDER_TSAN
/* Stops at the first report, while the round that caused it is still the current one. After a
 * failed check, libFuzzer saves the input in a signal handler, and a report on that would hang. */
__attribute__((visibility("default"))) const char *__tsan_default_options(void) {
    return "halt_on_error=1 report_signal_unsafe=0";
}
#endif

void fail(const char *check, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it misses va_start after one file. */
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "FAILED (%s): %s\n", check, text);
    abort();
}

void expect_result(int result, int expected, const char *call) {
    REQUIRE(result == expected, "result", "%s gave %d (%s), not %d", call, result,
            lp_strerror(result), expected);
}

uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

void spin_ns(uint64_t duration) {
    uint64_t end = now_ns() + duration;
    while (now_ns() < end) {
    }
}

void sleep_ns(uint64_t duration) {
    struct timespec span = {(time_t)(duration / 1000000000u), (long)(duration % 1000000000u)};
    nanosleep(&span, NULL);
}

void linger_ns(uint64_t duration) {
    if (duration > 50000)
        sleep_ns(duration - 50000);
    else if (duration)
        spin_ns(duration);
}

void back_off(unsigned *polls) {
    unsigned step = ++*polls;
    if (step <= 16)
        spin_ns(100);
    else if (step <= 20)
        sched_yield();
    else
        sleep_ns(step <= 200 ? 10000 : 1000000);
}
