/* Each thread's last error. Whatever fails in src/cuda/ sets it and returns the status; a thread of
 * the manager then moves it into the task that it was working for. */
#pragma once

#include <pool/pool.h>

typedef struct lp__cuda_error {
    unsigned code; /* a CUresult, or 0 */
    bool is_users; /* from lp_fail, so the code may mean anything */
    const char *text;
} lp__cuda_error;

/* Sets the thread's error, and returns `status`. */
__attribute__((format(printf, 3, 4))) int lp__cuda_fail(int status, unsigned code,
                                                        const char *format, ...);

/* Sets the thread's error to the status's own text. 0 passes through. */
static inline int lp__cuda_pass(int status) {
    if (status)
        (void)lp__cuda_fail(status, 0, "%s", lp_strerror(status));
    return status;
}

/* For a caller's mistakes, which have no CUresult. */
#define LP_INVALID(...) lp__cuda_fail(LP_ERR_INVALID, 0, __VA_ARGS__)
#define LP_PAST_LIMIT(...) lp__cuda_fail(LP_ERR_LIMIT, 0, __VA_ARGS__)

bool lp__cuda_failed_with(unsigned code);

/* A copy of the thread's error, for lp__free. NULL if out of memory. */
lp__cuda_error *lp__cuda_copy_error(void);

/* What a callback gave to lp_fail, for lp__free. NULL if out of memory. */
lp__cuda_error *lp__cuda_users_error(int code, const char *text);
