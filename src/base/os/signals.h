/* A write to a broken pipe, or past the limit on file sizes, raises a deadly signal. The host did
 * not make our writes, so it must not get their signals. */
#pragma once

#include <signal.h>

typedef struct lp__muted {
    sigset_t mask, pending; /* as they were before */
} lp__muted;

/* Between these two, the calling thread's writes only fail, with EPIPE or EFBIG. */
void lp__write_signals_mute(lp__muted *muted);
void lp__write_signals_restore(const lp__muted *muted);
