#include "cuda/stream/dispatch.h"

#include "base/container.h"
#include "base/os/processor.h"
#include "cuda/placement/place.h"
#include "cuda/placement/provide.h"
#include "cuda/stream/choose.h"
#include "cuda/stream/copy.h"
#include "cuda/stream/ready.h"
#include "cuda/stream/ties.h"
#include "pool/layer.h"

#include <stdio.h>

/* A staged transfer is enqueued in batches of at most this many chunks, so that a huge one neither
 * fills the launch queue nor takes all the room. */
enum { MAX_BATCH = 16 };
/* How many skipped jobs a submit thread gathers before it unlocks to finish them. */
enum { MAX_SKIPS = 64 };

#define PAUSE_NS (10 * LP_NS_PER_MS)

static void update_will_fail(lp__job *job) {
    for (unsigned i = 0; i < job->parent_count && !job->will_fail; i++)
        job->will_fail = lp__job_inherits_failure(job, i);
    if (!job->will_fail && lp__cancel_requested(job->task))
        lp__job_fail(job, LP_ERR_CANCELLED, NULL);
}

/* The rest of a chain hangs on its last job in flight, so a cancel of the first must reach that. */
void lp__gpu_notice_cancels(lp__gpu *gpu) {
    lp__domain *domain = lp__gpu_domain(gpu);
    unsigned cancels = lp__cancel_count();
    if (cancels == domain->cancels_seen)
        return;
    domain->cancels_seen = cancels;
    for (lp__list_link *link = domain->flight.first; link; link = link->next)
        update_will_fail(LP_CONTAINER(link, lp__job, flight));
}

static void advance(lp__job *job, lp__job_stage stage) {
    job->stage = (uint8_t)stage;
    lp__jobs_admit_all(&job->waiters);
    if (job->awaited)
        lp__wake_waiters(job->task);
}

static lp__job *parent_not_finishing(lp__job *job) {
    for (; job->parents_met < job->parent_count; job->parents_met++)
        if (!job->parents[job->parents_met]->finishing)
            return job->parents[job->parents_met];
    return NULL;
}

/* A poll may see a child done before its parent. Completed in that order, the child and all that
 * follows it could finish only as pool work, behind whatever keeps the workers busy. */
static void queue_to_finish(lp__job *job, lp__jobs *retired) {
    for (lp__jobs next = {0}; job; job = lp__jobs_take(&next)) {
        lp__job *parent = parent_not_finishing(job);
        lp__jobs_append(parent ? &parent->early : retired, job);
        job->finishing = !parent;
        if (job->finishing && job->has_ties)
            lp__job_untie(job);
        for (lp__job *child; !parent && (child = lp__jobs_take(&job->early));)
            lp__jobs_append(&next, child);
    }
}

/* A skipped job goes to `retired` at once, which shows the submit thread its progress. */
static void retire(lp__job *job, bool skipped, lp__jobs *retired) {
    lp__domain *domain = lp__gpu_domain(job->gpu);
    lp__store(&job->over, true, LP_RELAXED);
    if (job->needs)
        lp__needs_end(job);
    if (job->serves)
        lp__fetch_end(job);
    advance(job, LP_JOB_RETIRED);
    if (job->has_barrier && !job->cleanup)
        lp__list_remove(&domain->watched, &job->watch);
    job->parents_met = skipped ? job->parent_count : 0;
    queue_to_finish(job, retired);
    if (--domain->unretired == 0)
        pthread_cond_broadcast(&job->cuda->changed);
}

/* False if the job has gone to wait for a parent first. */
static bool skip(lp__job *job, lp__jobs *retired) {
    lp__job *const *parent = lp__job_must_outlast_parents(job) ? lp__job_running_parent(job) : NULL;
    if (parent)
        lp__jobs_append(&(*parent)->waiters, job);
    else
        retire(job, true, retired);
    return !parent;
}

bool lp__job_unprepared(const lp__job *job) {
    return job->needs ? !job->needs->provided : !job->gpu->open || job->route == LP_ROUTE_UNPINNED;
}

/* A held job has its turn when its parent is retired, but may find room on the GPU before that. */
static void retry_held(lp__gpu *gpu) {
    for (int urgent = 0; urgent < 2; urgent++) {
        lp__list_link *first = gpu->held[urgent].first;
        lp__job *job = first ? LP_CONTAINER(first, lp__job, flight) : NULL;
        if (job && (gpu->cuda->fault_reported || lp__job_choose_stream(job)))
            lp__job_end_hold(job);
    }
}

static lp__jobs *first_queue(lp__gpu *gpu) {
    return gpu->immediate.first ? &gpu->immediate : gpu->urgent.first ? &gpu->urgent : &gpu->ready;
}

lp__job *lp__gpu_next_job(lp__gpu *gpu, lp__jobs *retired) {
    lp__gpu_notice_cancels(gpu);
    for (int skips = 0; skips < MAX_SKIPS;) {
        retry_held(gpu);
        lp__jobs *queue = first_queue(gpu);
        lp__job *job = queue->first;
        if (!job)
            break;
        update_will_fail(job);
        if (gpu->cuda->fault_reported)
            lp__job_fail_by_fault(job);
        if (job->will_fail || job->no_op) {
            skips += skip(lp__jobs_take(queue), retired);
            continue;
        }
        if (skips > 0) /* Skipped jobs are finished first, since the next call may block. */
            break;
        if (lp__job_unprepared(job) || lp__job_choose_stream(job))
            return lp__jobs_take(queue);
        if (!job->waits)
            break;
        lp__job_hold(lp__jobs_take(queue));
    }
    return NULL;
}

static void offer_room(lp__gpu *gpu) {
    if (gpu->offer_count > 0)
        lp__gpu_take_offers(gpu);
    if (lp__gpu_has_queued(gpu))
        lp__gpu_wake_submitter(gpu);
}

void lp__event_release(lp__event *event) {
    if (--event->users > 0 || event->kind == LP_EVENT_BORROWED)
        return;
    lp__gpu *gpu = event->gpu;
    lp__event **list =
        event->kind == LP_EVENT_WINDOW ? &gpu->free_events : &gpu->free_import_events;
    event->next_free = *list;
    *list = event;
    offer_room(gpu);
}

static uint8_t weigh(const lp__job *job) {
    if (job->route != LP_ROUTE_STAGED)
        return 1;
    size_t chunks = lp__transfer_chunks(job);
    size_t room = lp__job_room(job);
    size_t most = room < MAX_BATCH ? room : MAX_BATCH;
    return (uint8_t)(chunks < most ? chunks : most);
}

/* After a pause, what the last jobs took says little about the next ones. */
static void end_idleness(lp__gpu *gpu) {
    gpu->busy_since = lp__now_ns();
    if (gpu->busy_since - gpu->completed_at > PAUSE_NS)
        gpu->window = gpu->min_window;
}

void lp__job_dispatch(lp__job *job) {
    lp__gpu *gpu = job->gpu;
    gpu->dispatches++;
    job->traced_ns = lp__trace_clock();
    job->event = gpu->free_events;
    gpu->free_events = job->event->next_free;
    job->event->users = 1;
    job->weight = weigh(job);
    if (gpu->in_flight == 0 && gpu->min_window < gpu->max_in_flight)
        end_idleness(gpu);
    gpu->in_flight += job->weight;
    if (job->needs)
        lp__job_end_pending(job);
    lp__list_append(&lp__gpu_domain(gpu)->flight, &job->flight);
    for (unsigned i = 0; i < gpu->wait_count; i++)
        gpu->waits[i].event->users++;
}

/* Whether the job goes back to its queue once its event has passed, and its children wait on. */
static bool comes_back(const lp__job *job) {
    return job->will_fail ? lp__job_must_outlast_parents(job)
                          : job->route == LP_ROUTE_STAGED && lp__transfer_chunks(job) > 0;
}

static void complete(lp__job *job, lp__jobs *retired) {
    lp__gpu *gpu = job->gpu;
    lp__list_remove(&lp__gpu_domain(gpu)->flight, &job->flight);
    gpu->in_flight -= job->weight;
    if (job->kind == LP_JOB_IMPORT)
        lp__list_remove(&gpu->imports, &job->import->link);
    if (job->stage == LP_JOB_WAITING && comes_back(job))
        lp__job_admit(job);
    else
        retire(job, false, retired);
    lp__event_release(job->event);
    offer_room(gpu); /* also if another submit thread holds on to the event */
}

void lp__job_enqueued(lp__job *job, bool recorded, lp__jobs *retired) {
    lp__gpu *gpu = job->gpu;
    while (gpu->wait_count > 0)
        lp__event_release(gpu->waits[--gpu->wait_count].event);
    if (!recorded) {
        complete(job, retired);
        return;
    }
    lp__stream *stream = job->stream;
    if (!stream->jobs.first) {
        stream->moved_at = gpu->dispatches;
        lp__gpu_wake_poller(gpu, LP_SLEEP_LONG);
    }
    if (job->waits)
        stream->last_waiter = job;
    job->serial = stream->appended++;
    lp__jobs_append(&stream->jobs, job);
    if (!comes_back(job))
        advance(job, LP_JOB_ENQUEUED);
}

void lp__import_begin(lp__job *job) {
    lp__gpu *gpu = job->gpu;
    job->stream = &job->import->stream;
    lp__jobs_append(&job->stream->jobs, job);
    lp__list_append(&gpu->imports, &job->import->link);
    lp__list_append(&lp__gpu_domain(gpu)->flight, &job->flight);
    lp__gpu_domain(gpu)->unretired++;
    advance(job, LP_JOB_ENQUEUED);
    lp__gpu_wake_poller(gpu, LP_SLEEP_LONG);
}

/* From when the host knew of nothing that held the job back, until it saw the job done. */
static void trace_completion(lp__job *job) {
    static const char *const names[LP_STREAMS] = {"compute 1", "compute 2", "compute 3",
                                                  "compute 4", "urgent 1",  "urgent 2",
                                                  "upload",    "download"};
    lp__stream *stream = job->stream;
    uint64_t start = job->traced_ns > stream->traced_until ? job->traced_ns : stream->traced_until;
    for (unsigned i = 0; i < job->parent_count; i++)
        if (job->parents[i]->traced_ns > start)
            start = job->parents[i]->traced_ns;
    if (!stream->track.name[0])
        (void)snprintf(stream->track.name, sizeof stream->track.name, "GPU %d %s (host-observed)",
                       job->gpu->index, names[stream - job->gpu->streams]);
    stream->traced_until = job->traced_ns = lp__now_ns();
    lp__trace_gpu_span(&stream->track, job->task, start, job->traced_ns);
}

void lp__stream_complete(lp__stream *stream, lp__jobs *retired) {
    if (stream->jobs.first->traced_ns)
        trace_completion(stream->jobs.first);
    if (stream->last_waiter == stream->jobs.first)
        stream->last_waiter = NULL;
    stream->moved_at = stream->jobs.first->gpu->dispatches;
    stream->taken++;
    stream->running_since = 0;
    stream->overran = false;
    complete(lp__jobs_take(&stream->jobs), retired);
}
