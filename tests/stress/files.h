/* File writes under the oracle. Their system calls are delayed, shortened and interrupted, and in a
 * faulty file they also fail. Each file must at all times be whole, and never go back to an older
 * version. */
#ifndef STRESS_FILES_H
#define STRESS_FILES_H

#include "stress/probe.h"

#include <limits.h>

typedef struct test_file test_file;

typedef enum write_source { WRITE_COPY, WRITE_BUFFER, WRITE_ENCODED, WRITE_SOURCES } write_source;

/* It lasts until the end of the round. Any thread may write to it. */
test_file *file_open(bool faulty);

/* Submits the file's next version. `number` picks its size and options. Only an encoder runs the
 * plan's body and has its status; a copy has no cleanup and is never detached. The caller gets a
 * handle, unless the probe's own plan says `detached`. */
probe *file_write(test_file *file, write_source source, task_plan plan);

/* ---- Writes as steps of plans ---- */

/* A step's part of its plan's values. */
typedef struct write_values {
    probe *task;
    struct version *version;
    char bytes[48];
    char path[PATH_MAX / 2 + 16];
} write_values;

/* Takes out of the plan what a write from this source cannot do. */
void file_fit(task_plan *plan, bool faulty, write_source source);

/* Records a step that writes what `values` says, or with a `file` always to that one. */
lp_task *file_record(const test_file *file, write_source source, write_values *values, bool durable,
                     const lp_task_options *options);

/* Makes the file's next version, for the step of a run that is about to be submitted. */
void file_step(test_file *file, probe *step, bool durable, write_values *out);

/* The run has writes and a cleanup, and is detached: a flush must report it if it fails. */
void files_expect_report(probe *run);

/* ---- All the files ---- */

/* Sets the budget and the number of I/O threads, until the end of the round. */
void files_configure(rng *random);

/* Only outside any task. */
void files_flush(void);

/* Checks and removes the round's files, once its pools are destroyed. */
void files_audit(void);

#endif
