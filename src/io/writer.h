/* The I/O threads and their queue, and the changes of a write's stage, which feed that queue. */
#pragma once

#include "io/write.h"

/* Makes sure of one I/O thread, which stays while any write is unended. */
int lp__writer_require_thread(void);

/* Has an idle thread look at the queue and the encoders, starting one if need be. */
void lp__writer_alert(void);
void lp__writer_alert_if_queued(void);

/* These set the stages WAITING, READY and ENDED. */
void lp__write_enter(lp__write *write);
void lp__write_ready(lp__write *write);
void lp__write_end(lp__write *write, int status);

/* Has an I/O thread open the write's draft, or write its `copy` there if it has one. */
void lp__writer_serve_draft(lp__write *write);

void lp__writer_forget(void); /* in a forked child */
