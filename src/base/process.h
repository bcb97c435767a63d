/* What exists once in a process: the control lock, and the count of forks.
 *
 * Nothing happens at load time. Each layer that has state registers its own handler for a forked
 * child, after lp__process_prepare, so the handlers run from the lowest layer up. */
#pragma once

/* Guards the control lock against fork(), and keeps the library loaded so that its threads and
 * thread destructors never lose their code. Call it before starting a thread or taking the lock. */
int lp__process_prepare(void);

/* Serialises creating, resizing and destroying pools with each other and with fork(). */
void lp__control_lock(void);
void lp__control_unlock(void);

/* Differs in a forked child from every value that its ancestors saw after lp__process_prepare.
 * Written only in that child, while it has one thread. */
extern unsigned lp__fork_epoch;
