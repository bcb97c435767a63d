/* File writes and the life of the process: configuration, fork and exit. */
#pragma once

/* Installs the fork and exit handlers. It comes before the first use of the lock. */
int lp__io_init(void);

/* The owner's tag of a write's task, by which exit knows a parent that is a write. */
extern const char lp__write_tag;
