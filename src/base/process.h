/* What exists once in a process: the control lock, the fork handler and the count of forks.
 * Nothing happens at load time. */
#pragma once

#include <stdbool.h>

/* Guards the control lock against fork(), and keeps the library loaded so that its threads and
 * thread destructors never lose their code. Call it before starting a thread or taking the lock. */
int lp__process_prepare(void);

/* Serialises creating, resizing and destroying pools with each other and with fork(). */
void lp__control_lock(void);
void lp__control_unlock(void);

/* Differs in a forked child from every value that its ancestors saw after lp__process_prepare.
 * Written only in that child, while it has one thread. */
extern unsigned lp__fork_epoch;

/* The modules that a forked child must put right, in the order in which it does so. */
typedef enum lp__fork_stage {
    LP_FORK_THREAD,
    LP_FORK_DESCRIPTORS,
    LP_FORK_LOG,
    LP_FORK_TRACE,
    LP_FORK_HEAPS,
    LP_FORK_POOLS,
    LP_FORK_STAGES
} lp__fork_stage;

/* Has every later child call `in_child`. One handler calls all the stages, so their place among an
 * application's handlers does not depend on when each is first used. False if out of memory. */
bool lp__on_fork(lp__fork_stage stage, void (*in_child)(void));
