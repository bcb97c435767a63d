/* Loops. Each thread that takes part owns a range slot, whose range holds the blocks that it has
 * not started (queue/range.h). A thread that runs out splits the fullest range. The last thread to
 * count its blocks off finishes the loop. */
#pragma once

#include "pool/layer.h"
#include "pool/task/task.h"

/* Lets a thread leave a loop between two calls. */
typedef struct lp__interrupt {
    bool (*wanted)(void *arg);
    void *arg;
    bool for_urgent; /* also leave when high-priority work is waiting */
} lp__interrupt;

int lp__loop_check(size_t count, size_t grain);
void lp__loop_init(lp__loop *loop, size_t count, const lp_task_options *options);
lp__entry *lp__loop_start(lp__thread_state *thread, lp__loop *loop, const lp__interrupt *interrupt);

/* Takes part in a running loop, beginning with blocks of that range slot. */
lp__entry *lp__loop_work(lp__thread_state *thread, lp__range_slot *from,
                         const lp__interrupt *interrupt);

/* Whether its cap keeps out one more thread. Its waiters are notified if that ends while it has
 * blocks. */
bool lp__loop_is_full(lp__loop *loop);

/* The range slot with the most unstarted blocks, or NULL if there are none. */
lp__range_slot *lp__loop_fullest_slot(lp__loop *loop);
