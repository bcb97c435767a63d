#include "base/os/futex.h"

#include "base/os/processor.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

void lp__futex_wait(LP_ATOMIC(uint32_t) *word, uint32_t expected, uint64_t deadline_ns) {
    struct timespec deadline = {(time_t)(deadline_ns / LP_SECOND_NS),
                                (long)(deadline_ns % LP_SECOND_NS)};
    int callers_errno = errno;
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected,
            deadline_ns == LP_FOREVER ? NULL : &deadline, NULL, FUTEX_BITSET_MATCH_ANY);
    errno = callers_errno;
}

void lp__futex_wake_all(LP_ATOMIC(uint32_t) *word) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT32_MAX, NULL, NULL, 0);
}
