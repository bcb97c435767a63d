/* File writes and the life of the process: configuration, fork and exit. */
#pragma once

/* Installs the fork and exit handlers. It comes before the first use of the lock. */
int lp__io_init(void);

/* One pass of the exit: it waits for the writes so far whose bytes are ready, and logs those that
 * it leaves. Call it without the lock. */
void lp__io_finish_for_exit(void);

/* The owner's tag of a write's task, by which exit knows a parent that is a write. */
extern const char lp__write_tag;
