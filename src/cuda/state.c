#include "cuda/state.h"

#include "base/os/futex.h"
#include "base/process.h"
#include "pool/layer.h"

int lp__cuda_check(const lp_cuda *cuda) {
    if (!cuda)
        return LP_INVALID("the manager is NULL");
    return cuda->fork_epoch == lp__fork_epoch ? 0 : lp__cu_forked();
}

void lp__cuda_sleep(lp_cuda *cuda, LP_ATOMIC(uint32_t) *asleep, uint64_t deadline_ns) {
    pthread_mutex_unlock(&cuda->lock);
    if (deadline_ns == LP_FOREVER)
        lp__heap_flush();
    lp__futex_wait(asleep, 1, deadline_ns);
    lp__store(asleep, 0, LP_RELAXED);
    pthread_mutex_lock(&cuda->lock);
}

/* A waker that does not hold the lock has stored its news with SEQ_CST, and park() stores `asleep`
 * with SEQ_CST before it looks for such news. So at least one of them sees the other. */
void lp__cuda_wake(LP_ATOMIC(uint32_t) *asleep) {
    if (lp__load(asleep, LP_SEQ_CST) && lp__exchange(asleep, 0, LP_RELAXED))
        lp__futex_wake_all(asleep);
}

void lp__gpu_wake_poller(lp__gpu *gpu, lp__sleep_kind kind) {
    if (gpu->poller_sleep != kind)
        return;
    gpu->poller_sleep = LP_SLEEP_BRIEF;
    lp__cuda_wake(&gpu->poller_asleep);
}

void lp__gpu_request_trim(lp__gpu *gpu) {
    if (!lp__exchange(&gpu->needs_trim, true, LP_SEQ_CST))
        lp__cuda_wake(&gpu->submit_asleep);
}
