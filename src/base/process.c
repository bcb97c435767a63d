#include "base/process.h"

#include "base/atomic.h"
#include "base/os/loader.h"

#include <pool/pool.h>
#include <pthread.h>

#ifdef LP_TESTING
LP_ATOMIC(void (*)(const char *point)) lp__pause_hook;
#endif

unsigned lp__fork_epoch;
static pthread_mutex_t control = PTHREAD_MUTEX_INITIALIZER;
static bool handles_fork; /* fixed by prepare_once */

/* Each entry is set by its module, always to the same function. */
static LP_ATOMIC(void (*)(void)) stages[LP_FORK_STAGES];

void lp__control_lock(void) {
    pthread_mutex_lock(&control);
}

void lp__control_unlock(void) {
    pthread_mutex_unlock(&control);
}

static void in_forked_child(void) {
    handles_fork = true; /* if this fork interrupted prepare_once, the child runs that again */
    lp__fork_epoch++;
    for (int stage = 0; stage < LP_FORK_STAGES; stage++) {
        void (*in_child)(void) = lp__load(&stages[stage], LP_RELAXED);
        if (in_child)
            in_child();
    }
    lp__control_unlock();
}

static void prepare_once(void) {
    if (!handles_fork)
        handles_fork = pthread_atfork(lp__control_lock, lp__control_unlock, in_forked_child) == 0;
}

static bool handle_fork(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_once);
    return handles_fork;
}

bool lp__on_fork(lp__fork_stage stage, void (*in_child)(void)) {
    /* seq_cst: no fork may copy the module's later writes without this one. */
    lp__store(&stages[stage], in_child, LP_SEQ_CST);
    return handle_fork();
}

int lp__process_prepare(void) {
    lp__loader_prepare();
    return handle_fork() ? 0 : LP_ERR_MEMORY;
}
