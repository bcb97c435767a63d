/* What exists once in a process: the control lock, the bells, and the handling of fork().
 *
 * Nothing happens at load time, and at exit only a trace is written. The library stays loaded once
 * it has been used, so workers and thread destructors never lose their code. */
#include "pool/memory.h"
#include "pool/trace/track.h"

_Thread_local lp__thread lp__self __attribute__((tls_model("initial-exec")));
unsigned lp__epoch;

#ifdef LP_TESTING
LP_ATOMIC(void (*)(const char *point)) lp__pause_hook;
#endif

static pthread_mutex_t control = PTHREAD_MUTEX_INITIALIZER;

void lp__control_lock(void) {
    pthread_mutex_lock(&control);
}

void lp__control_unlock(void) {
    pthread_mutex_unlock(&control);
}

/* ---- Bells ---- */

lp__bell *lp__bell_at(unsigned bell) {
    static lp__bell bells[LP_BELLS];
    return &bells[bell];
}

unsigned lp__own_bell(void) {
    static LP_ATOMIC(unsigned) handed_out;
    if (!lp__self.bell)
        lp__self.bell = lp__fetch_add(&handed_out, 1, LP_RELAXED) % LP_BELLS + 1;
    return lp__self.bell - 1;
}

/* ---- fork() ---- */

static bool handles_fork; /* fixed by prepare_once */

static void in_forked_child(void) {
    handles_fork = true; /* if this fork interrupted prepare_once, the child runs that again */
    lp__epoch++;
    lp__memory_forked();
    lp__pools_forked();
    lp__tracking_forked();
    lp__control_unlock();
}

static void prepare_once(void) {
    if (handles_fork)
        return;
    lp__memory_prepare();
    handles_fork = pthread_atfork(lp__control_lock, lp__control_unlock, in_forked_child) == 0;
}

int lp__process_prepare(void) {
    /* Outside the once, because it takes the loader's lock, whose holder may be calling us too. */
    static LP_ATOMIC(bool) resident;
    if (!lp__load(&resident, LP_RELAXED) && !lp__exchange(&resident, true, LP_RELAXED))
        lp__stay_resident();

    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_once);
    return handles_fork ? 0 : LP_ERR_MEMORY;
}

unsigned lp__fork_epoch(void) {
    return lp__epoch;
}
