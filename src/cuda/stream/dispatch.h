/* A job's way from its device's queue through a stream to its retirement. All locked, and none
 * calls the driver. Jobs that are over go to `retired`, for lp__jobs_finish. */
#pragma once

#include "cuda/job.h"

/* Gives the next job that has a stream or is unprepared. Jobs that must not run are retired. */
lp__job *lp__gpu_next_job(lp__gpu *gpu, lp__jobs *retired);
bool lp__job_unprepared(const lp__job *job);
/* Gives the job an event and room. The lock has been held since its stream was chosen. */
void lp__job_dispatch(lp__job *job);
/* The enqueuing thread is done with the job. If its event was recorded, its children may follow. */
void lp__job_enqueued(lp__job *job, bool recorded, lp__jobs *retired);
/* An import has its event, and its submission has been accepted. */
void lp__import_begin(lp__job *job);
/* Ends one use of the event. */
void lp__event_release(lp__event *event);
/* The stream's first job is no longer running. */
void lp__stream_complete(lp__stream *stream, lp__jobs *retired);
void lp__gpu_notice_cancels(lp__gpu *gpu);

static inline bool lp__gpu_has_queued(const lp__gpu *gpu) {
    return gpu->immediate.first || gpu->urgent.first || gpu->ready.first || gpu->held[0].first ||
           gpu->held[1].first;
}
