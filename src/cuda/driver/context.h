/* A device's primary context, and calls that are made in it. */
#pragma once

#include "cuda/state.h"

/* Turns a driver call's result into a status, and reports a fault if it is one. */
int lp__gpu_failure(lp__gpu *gpu, lp__cu_result result, const char *call);
static inline int lp__gpu_result(lp__gpu *gpu, lp__cu_result result, const char *call) {
    return result ? lp__gpu_failure(gpu, result, call) : 0;
}
#define LP_GPU_CALL(gpu, call, ...)                                                                \
    lp__gpu_result(gpu, (gpu)->cuda->driver.call(__VA_ARGS__), #call)

/* Retains the context on first use. */
int lp__gpu_context(lp__gpu *gpu, lp__cu_context *out);

/* From entering to leaving, the context is current, and our calls disturb no graph capture. */
typedef struct lp__gpu_guard {
    lp__gpu *gpu; /* NULL unless entered; leaving then does nothing */
    lp__cu_capture_mode mode;
    bool relaxed, pushed, slow;
} lp__gpu_guard;
int lp__gpu_enter(lp__gpu *gpu, lp__gpu_guard *guard);
/* For giving resources back: it goes ahead after a fault, and never reports one. */
void lp__gpu_enter_quietly(lp__gpu *gpu, lp__gpu_guard *guard);
/* The two halves of that, for a guard that may be zeroed or have either half already. Putting work
 * in a stream disturbs no capture, and so needs only the first. */
lp__cu_result lp__gpu_push(lp__gpu *gpu, lp__gpu_guard *guard);
void lp__gpu_relax(lp__gpu *gpu, lp__gpu_guard *guard);
/* The calls until the guard is left may hold up launches, so no submitter should make one. */
void lp__gpu_expect_slow_calls(lp__gpu_guard *guard);
void lp__gpu_leave(lp__gpu_guard *guard);
