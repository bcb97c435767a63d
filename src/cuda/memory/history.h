/* What the next user of an ordered buffer must follow: its last writer, and the readers since.
 * A buffer has one history for tasks and runs, and one in each plan that records a use of it.
 * Callers keep other threads away from the first call here until the second has returned. */
#pragma once

#include <pool/pool.h>

/* It holds a handle for each task. A zeroed one is empty. */
typedef struct lp__history {
    lp_task *writer;
    const void *author; /* stands for the plan of which `writer` is a run; or NULL */
    lp_task **readers;
    size_t count, capacity;
} lp__history;

typedef struct lp__access {
    lp__history *history;
    bool reads; /* what the last writer was to write, so that its failure passes on */
    bool writes;
} lp__access;

/* One submission's place among the users of its ordered buffers. */
typedef struct lp__sequence {
    const void *author; /* stands for the plan, if the submission is one of its runs */
    bool is_step;       /* the histories are a plan's, whose handles all look finished */
    /* The caller's parents, to which lp__sequence_begin adds, as in lp_task_options. */
    lp_task *const *after;
    size_t after_count, order_only;

    /* The caller leaves these zero. */
    const lp__access *accesses;
    size_t access_count;
    lp_task **held; /* handles to give up outside the caller's lock, and then room for `after` */
    size_t held_count, size;
} lp__sequence;

/* Adds the parents that the histories ask for. Only a writer's failure is to pass on, and only to
 * those that read what it was to write. Gives a status, without setting the thread's error. */
int lp__sequence_begin(lp__sequence *sequence, const lp__access *accesses, size_t count);
/* Enters the accepted task in the histories. It cannot fail, and runs no callback. */
void lp__sequence_commit(const lp__sequence *sequence, lp_task *task);
/* At the end, whatever has happened. Without any lock, since it may free tasks. */
void lp__sequence_end(lp__sequence *sequence);

/* Likewise without any lock. */
void lp__history_clear(lp__history *history);
