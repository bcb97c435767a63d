/* Making a loop's blocks known to other threads: through its queue entry, or by dealing them out.
 *
 * Idle workers find a dealt loop through the pool's mask of workshares. A loop with a cap must
 * count a thread in before that claims a block, so it gets a workshare that workers pass over, and
 * goes on using its entry. So does a loop that could get no workshare, whose threads all share one
 * range. */
#pragma once

#include "pool/task/task.h"

#define LP_EVERY_SLOT UINT32_MAX

/* Whether a thread could join now, by one round of samples or by LP_EVERY_SLOT. */
bool lp__loop_has_room(lp__loop *loop, uint32_t round);

/* Counts the caller in under the loop's cap, if it has one. False if the loop is full. */
bool lp__loop_become_member(lp__loop *loop);

/* For a loop with a cap. */
void lp__loop_cease_to_be_member(lp__thread_state *thread, lp__loop *loop);

/* For the starter, which keeps block 0: offers the rest, and if it `is_long` deals it out. */
void lp__loop_open(lp__thread_state *thread, lp__loop *loop, bool is_long);

/* After blocks have been put in a range: tells idle threads and the loop's waiters. */
void lp__loop_advertise(lp__thread_state *thread, lp__loop *loop);

/* Deals out what is in the loop's own range. The caller has a block that it has not counted off.
 * False if there was nothing to deal, or no workshare. */
bool lp__loop_deal(lp__thread_state *thread, lp__loop *loop);

/* After a dealt loop has finished: frees its workshare, and drops the reference that this held. */
void lp__loop_undeal(lp__loop *loop);
