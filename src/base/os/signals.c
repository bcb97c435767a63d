#include "base/os/signals.h"

#include <errno.h>
#include <time.h>
#include <unistd.h>

static sigset_t write_signals_but(const sigset_t *left_out) {
    sigset_t set;
    sigemptyset(&set);
    if (!left_out || !sigismember(left_out, SIGPIPE))
        sigaddset(&set, SIGPIPE);
    if (!left_out || !sigismember(left_out, SIGXFSZ))
        sigaddset(&set, SIGXFSZ);
    return set;
}

void lp__write_signals_mute(lp__muted *muted) {
    sigset_t both = write_signals_but(NULL);
    pthread_sigmask(SIG_BLOCK, &both, &muted->mask);
    sigpending(&muted->pending);
}

void lp__write_signals_restore(const lp__muted *muted) {
    int callers_errno = errno;
    sigset_t ours = write_signals_but(&muted->pending);
    while (TEMP_FAILURE_RETRY(sigtimedwait(&ours, NULL, &(struct timespec){0})) > 0) {
    }
    pthread_sigmask(SIG_SETMASK, &muted->mask, NULL);
    errno = callers_errno;
}
