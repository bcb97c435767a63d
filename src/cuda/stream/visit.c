#include "cuda/stream/visit.h"

/* These outlive every manager. A visitor that takes its lock after lp__cuda_await_visitors has
 * finds its job `over`, and one that takes it before is counted. No other lock is taken under one.
 * There are several, so that the waiters of different devices do not meet. */
typedef struct door {
    alignas(LP_CACHE_LINE) pthread_mutex_t lock;
    pthread_cond_t left;
} door;
#define DOOR                                                                                       \
    { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER }
static door doors[] = {DOOR, DOOR, DOOR, DOOR, DOOR, DOOR, DOOR, DOOR};

static door *lock_door(int device) {
    door *chosen = &doors[(size_t)device % (sizeof doors / sizeof *doors)];
    pthread_mutex_lock(&chosen->lock);
    return chosen;
}

lp__gpu *lp__visit_manager(const lp__job *job) {
    door *own = lock_door(job->first_device);
    lp__gpu *gpu = lp__load(&job->over, LP_RELAXED) ? NULL : &job->cuda->gpus[job->first_device];
    if (gpu)
        gpu->visitors++;
    pthread_mutex_unlock(&own->lock);
    return gpu;
}

void lp__leave_manager(lp__gpu *visited) {
    door *own = lock_door(visited->index);
    if (--visited->visitors == 0)
        pthread_cond_broadcast(&own->left);
    pthread_mutex_unlock(&own->lock);
}

void lp__cuda_await_visitors(lp_cuda *cuda) {
    for (int i = 0; i < cuda->gpu_count; i++) {
        door *own = lock_door(i);
        while (cuda->gpus[i].visitors > 0)
            pthread_cond_wait(&own->left, &own->lock);
        pthread_mutex_unlock(&own->lock);
    }
}
