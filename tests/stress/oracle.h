/* The oracle: the checks made around every callback and wait, and the audit that ends a round.
 * It adds no ordering between threads (see base.h). A check that would need one is left to the
 * audit, which runs after every other thread has been joined. */
#ifndef STRESS_ORACLE_H
#define STRESS_ORACLE_H

#include "stress/probe.h"

#include <stdio.h>

/* ---- The round's records (records.c) ---- */

probe *record_new(const task_plan *plan);
size_t record_count(void); /* the bound of the ids; an unused one has no `self` */
probe *record_at(size_t id);
size_t id_of(const probe *task);

/* Zeroed memory that lasts until the end of the round. */
void *round_alloc(size_t size);
void records_reset(void);

void link_push(_Atomic(probe_link *) *list, probe *to);

/* Lists the probes that are not known to have finished. */
void oracle_dump(FILE *out);

/* Prints one task, and the runs of which it is a step. */
void oracle_describe(FILE *out, probe *task);

/* ---- Checks as things happen (oracle.c) ---- */

/* Which callbacks the library may run on this thread just now. */
typedef enum help { HELP_ANY, HELP_RELATED, HELP_NONE } help;

typedef struct thread_state {
    probe *running; /* the innermost callback's task */
    probe *awaited;
    struct slot_cell *slot;
    help help;
    bool in_cleanup;
} thread_state;

probe *oracle_running(void);
bool oracle_in_cleanup(void);
int oracle_slot(void); /* that the running task has, or -1 */

/* Every thread of the harness starts with this: it may run callbacks only inside waits. */
void oracle_claim_thread(void);

/* These two go round each call that waits. `awaited` is NULL for a whole pool. */
thread_state oracle_begin_wait(probe *awaited, help allowed);
void oracle_end_wait(thread_state before);

/* The whole of a task's callback, and of its cleanup. */
int oracle_run(probe *task, size_t begin, size_t end);
void oracle_cleanup(probe *task, int status);

/* The library has told this thread that the task has finished with `status`. */
void oracle_reported(probe *task, int status);
/* Likewise, with no status. */
void oracle_finished(probe *task);

/* A step gets its cleanup in every run that starts. `succeeded` is false where that is unknown. */
bool cleanup_is_due(probe *task, bool succeeded);

/* One bit for each status that a probe can have. */
uint64_t status_bit(int status);

#define FAILURE_MESSAGE "a planned failure"

/* ---- The end of a round (audit.c) ---- */

/* A wait for `awaited` ran `ran`, and the audit has to find out whether they are related. */
void audit_later(probe *awaited, probe *ran);

/* Call it after destroying the pools and joining the threads. It releases what is still held,
 * and returns the number of tasks. */
size_t audit(void);

#endif
