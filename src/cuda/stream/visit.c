#include "cuda/stream/visit.h"

/* It outlives every manager. A visitor that takes it after lp__cuda_await_visitors has finds its
 * job `over`, and one that takes it before is counted. No other lock is taken under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t left = PTHREAD_COND_INITIALIZER;

bool lp__visit_manager(const lp__job *job) {
    pthread_mutex_lock(&lock);
    bool alive = !lp__load(&job->over, LP_RELAXED);
    if (alive)
        job->cuda->visitors++;
    pthread_mutex_unlock(&lock);
    return alive;
}

void lp__leave_manager(lp_cuda *cuda) {
    pthread_mutex_lock(&lock);
    if (--cuda->visitors == 0)
        pthread_cond_broadcast(&left);
    pthread_mutex_unlock(&lock);
}

void lp__cuda_await_visitors(lp_cuda *cuda) {
    pthread_mutex_lock(&lock);
    while (cuda->visitors > 0)
        pthread_cond_wait(&left, &lock);
    pthread_mutex_unlock(&lock);
}
