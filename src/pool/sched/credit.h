/* What a thread keeps to itself while it runs the members of one group.
 *
 * When a thread starts work with nothing beneath it on its stack, it adopts that work's group.
 * Until it settles, it counts members through its own credit (queue/wait_group.h). It also leaves
 * those that it submits to its own deque off the group's list, if no handle can reach them: it will
 * run them itself unless a thief does, so no waiter needs to find them. It settles before any other
 * work and when it runs out, and lists whichever of them are left. */
#pragma once

#include "pool/sched/state.h"

/* Gives back the credit. The thread has no frame. */
void lp__credit_settle(lp__thread_state *thread);

static inline void lp__credit_flush(lp__thread_state *thread) {
    while (lp__adopted_group(thread) && !lp__own_frame)
        lp__credit_settle(thread);
}

void lp__credit_adopt(lp__thread_state *thread, lp_group *group);

/* Before each piece of work. `group` is that work's, or NULL. */
static inline void lp__credit_switch(lp__thread_state *thread, lp_group *group) {
    if ((group || lp__adopted_group(thread)) && !lp__own_frame)
        lp__credit_adopt(thread, group);
}

/* Whether waiters and settling would find a member that the thread pushed now. Waiters look only in
 * the group's first pool, and a nested wait may have popped entries from before the adoption. */
static inline bool lp__credit_covers(lp__thread_state *thread, lp_group *group) {
    return lp__adopted_group(thread) == group &&
           lp__load(&group->pool, LP_RELAXED) == thread->pool &&
           lp__deque_bottom(&thread->deque) >= thread->credit.base;
}

/* `thread` is the caller's state in the member's pool, or NULL. */
void lp__credit_submit(lp__thread_state *thread, lp_group *group);
void lp__credit_finish(lp__thread_state *thread, lp_task *member);
