#include "cuda/state.h"

#include "base/os/futex.h"
#include "pool/layer.h"

static void move_all(lp__list *to, lp__list *from) {
    for (lp__list_link *link; (link = from->first);) {
        lp__list_remove(from, link);
        lp__list_append(to, link);
    }
}

void lp__gpu_enter_shared(lp__gpu *gpu) {
    lp__domain *shared = &gpu->cuda->shared, *own = &gpu->own;
    if (lp__load(&gpu->domain, LP_RELAXED) == shared)
        return;
    pthread_mutex_lock(&own->lock);
    move_all(&shared->flight, &own->flight);
    move_all(&shared->watched, &own->watched);
    shared->unretired += own->unretired;
    own->unretired = 0;
    shared->cancels_seen = lp__cancel_count() - 1; /* either may have missed one */
    lp__store(&gpu->domain, shared, LP_RELAXED);
    pthread_mutex_unlock(&own->lock);
}

void lp__gpu_join(lp__gpu *gpu) {
    if (lp__gpu_is_joined(gpu))
        return;
    pthread_mutex_lock(&gpu->cuda->shared.lock);
    lp__gpu_enter_shared(gpu);
    lp__store(&gpu->joined, true, LP_RELAXED);
    pthread_mutex_unlock(&gpu->cuda->shared.lock);
}

void lp__cuda_join_all(lp_cuda *cuda) {
    for (int i = 0; i < cuda->gpu_count; i++)
        lp__gpu_join(&cuda->gpus[i]);
}

void lp__gpu_sleep(lp__gpu *gpu, LP_ATOMIC(uint32_t) *asleep, uint64_t deadline_ns) {
    lp__gpu_unlock(gpu);
    if (deadline_ns == LP_FOREVER)
        lp__heap_flush();
    lp__futex_wait(asleep, 1, deadline_ns);
    lp__store(asleep, 0, LP_RELAXED);
    lp__gpu_lock(gpu);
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
