/* The order of jobs: who waits for whom, on which stream, and what must no longer run. Everything
 * here is under the manager's lock, and calls no driver. */
#include "base/alloc.h"
#include "base/container.h"
#include "base/os/processor.h"
#include "cuda/manager.h"
#include "cuda/plan.h"
#include "pool/layer.h"

#include <stdio.h>

/* A staged transfer is enqueued in legs of at most this many pieces, so that a huge one neither
 * fills the launch queue nor takes all the room. */
enum { MAX_LEG = 16 };
/* How many skipped jobs a feeder gathers before it unlocks to finish them. */
enum { MAX_SKIPS = 64 };

/* ---- Failure and cancellation ---- */

void lp__job_fail(lp__job *job, int status, lp__cuda_error *error) {
    if (job->doomed) {
        lp__free(error);
        return;
    }
    job->doomed = true;
    job->status = status;
    job->error = error;
    job->by_fault = error && !error->is_users && lp__cu_error_kind(error->code) == LP_CU_STICKY;
}

void lp__job_fail_by_fault(lp__job *job) {
    if (job->doomed)
        return;
    lp__job_fail(job, LP_ERR_GPU, NULL);
    job->by_fault = true;
}

static void find_doom(lp__job *job) {
    for (unsigned i = 0; i < job->parent_count && !job->doomed; i++)
        job->doomed = job->parents[i]->doomed;
    if (!job->doomed && lp__cancel_requested(job->task))
        lp__job_fail(job, LP_ERR_CANCELLED, NULL);
}

/* The rest of a chain hangs on its last job in flight, so a cancel of the first must reach that. */
void lp__cuda_notice_cancels(lp_cuda *cuda) {
    unsigned cancels = lp__cancel_count();
    if (cancels == cuda->cancels_seen)
        return;
    cuda->cancels_seen = cancels;
    for (lp__circle *link = cuda->flight.next; link != &cuda->flight; link = link->next)
        find_doom(LP_CONTAINER(link, lp__job, flight));
}

/* ---- Waiting for parents ---- */

/* The driver may touch pageable memory during the call, out of stream order. So such a copy waits
 * on the host until its parents are done. */
static lp__job *awaited_parent(lp__job *job) {
    unsigned needed = job->route == LP_ROUTE_PAGEABLE ? LP_JOB_RETIRED : LP_JOB_ENQUEUED;
    for (; job->parents_met < job->parent_count && !job->doomed; job->parents_met++) {
        lp__job *parent = job->parents[job->parents_met];
        if (parent->stage < needed)
            return parent;
        job->doomed = parent->doomed;
    }
    return NULL;
}

lp__jobs *lp__job_queue(const lp__job *job) {
    if (job->doomed || (job->plan && job->plan->on_host))
        return &job->gpu->roomless;
    return job->urgent ? &job->gpu->urgent : &job->gpu->ready;
}

void lp__job_admit(lp__job *job) {
    lp__gpu *gpu = job->gpu;
    lp__job *parent = awaited_parent(job);
    if (parent) {
        lp__jobs_append(&parent->waiters, job);
        return;
    }
    if (job->plan && lp__job_seek_place(job))
        return;
    lp__jobs_append(lp__job_queue(job), job);
    lp__cuda_wake(&gpu->feeder_asleep);
}

void lp__gpu_take_inbox(lp__gpu *gpu) {
    if (!lp__load(&gpu->inbox, LP_RELAXED))
        return;
    lp__jobs arrived = {0};
    /* Acquires the jobs from push_to_inbox. */
    for (lp__job *job = lp__exchange(&gpu->inbox, NULL, LP_ACQUIRE), *older; job; job = older) {
        older = job->next;
        /* These lines are in the submitter's cache. Asking for them together overlaps the
         * misses. */
        for (size_t offset = 0; offset <= sizeof *job; offset += LP_CACHE_LINE)
            lp__prefetch((char *)job + offset);
        lp__jobs_prepend(&arrived, job);
        gpu->cuda->unretired++;
    }
    for (lp__job *job; (job = lp__jobs_take(&arrived));)
        lp__job_admit(job);
}

static void advance(lp__job *job, lp__job_stage stage) {
    job->stage = (uint8_t)stage;
    lp__jobs waiters = job->waiters;
    job->waiters.first = NULL;
    for (lp__job *child; (child = lp__jobs_take(&waiters));)
        lp__job_admit(child);
}

static lp__job *parent_not_handed_over(lp__job *job) {
    for (; job->parents_met < job->parent_count; job->parents_met++)
        if (!job->parents[job->parents_met]->handed_over)
            return job->parents[job->parents_met];
    return NULL;
}

/* A poll may see a child done before its parent. Completed in that order, the child and all that
 * follows it could finish only as pool work, behind whatever keeps the workers busy. */
static void hand_over(lp__job *job, lp__jobs *retired) {
    for (lp__jobs next = {0}; job; job = lp__jobs_take(&next)) {
        lp__job *parent = parent_not_handed_over(job);
        lp__jobs_append(parent ? &parent->early : retired, job);
        job->handed_over = !parent;
        for (lp__job *child; !parent && (child = lp__jobs_take(&job->early));)
            lp__jobs_append(&next, child);
    }
}

/* A skipped job goes to `retired` at once, which tells the feeder that it has made progress. */
static void retire(lp__job *job, bool skipped, lp__jobs *retired) {
    lp_cuda *cuda = job->cuda;
    if (job->plan)
        lp__plan_end(job);
    if (job->serves)
        lp__fetch_end(job);
    advance(job, LP_JOB_RETIRED);
    if (job->gated && !job->cleanup)
        lp__circle_remove(&job->watch);
    job->parents_met = skipped ? job->parent_count : 0;
    hand_over(job, retired);
    if (--cuda->unretired == 0)
        pthread_cond_broadcast(&cuda->changed);
}

bool lp__job_unprepared(const lp__job *job) {
    return job->plan ? !job->plan->provided : !job->gpu->open || job->route == LP_ROUTE_UNPINNED;
}

static bool has_room(const lp__gpu *gpu) {
    return gpu->in_flight < gpu->max_in_flight && gpu->free_events;
}

lp__job *lp__gpu_next_job(lp__gpu *gpu, lp__jobs *retired) {
    lp__cuda_notice_cancels(gpu->cuda);
    for (int skips = 0; skips < MAX_SKIPS; skips++) {
        lp__jobs *queue = gpu->roomless.first ? &gpu->roomless
                          : gpu->urgent.first ? &gpu->urgent
                                              : &gpu->ready;
        lp__job *job = queue->first;
        if (!job)
            break;
        find_doom(job);
        if (gpu->cuda->fault_reported)
            lp__job_fail_by_fault(job);
        /* Skipped jobs are finished first, since the next call may block. */
        bool may_go = skips == 0 && (lp__job_unprepared(job) || has_room(gpu));
        if (!job->doomed && !job->hollow)
            return may_go ? lp__jobs_take(queue) : NULL;
        retire(lp__jobs_take(queue), true, retired);
    }
    return NULL;
}

/* ---- Choosing a stream ---- */

static uint64_t lane_length(const lp__lane *lane) {
    return lane->appended - lane->taken;
}

/* Best is right behind a parent, which needs no wait and adds no order. Next is an empty lane, then
 * any parent's, then the shortest. */
static lp__lane *compute_lane(const lp__job *job) {
    lp__gpu *gpu = job->gpu;
    lp__lane *of_parent = NULL;
    for (unsigned i = 0; i < job->parent_count; i++) {
        const lp__job *parent = job->parents[i];
        if (parent->stage != LP_JOB_ENQUEUED || parent->gpu != gpu ||
            parent->lane >= gpu->lanes + LP_COMPUTE_LANES)
            continue;
        of_parent = parent->lane;
        if (of_parent->jobs.last == parent)
            return of_parent;
    }
    lp__lane *shortest = gpu->lanes;
    for (lp__lane *lane = gpu->lanes + 1; lane < gpu->lanes + LP_COMPUTE_LANES; lane++)
        if (lane_length(lane) < lane_length(shortest))
            shortest = lane;
    return of_parent && lane_length(shortest) > 0 ? of_parent : shortest;
}

static lp__lane *choose_lane(const lp__job *job) {
    lp__lane *lanes = job->gpu->lanes;
    switch (job->kind) {
    case LP_JOB_UPLOAD:
        return &lanes[LP_GPU_LANE_UPLOAD];
    case LP_JOB_DOWNLOAD:
        return &lanes[LP_GPU_LANE_DOWNLOAD];
    case LP_JOB_COPY:
        return &lanes[LP_GPU_LANE_COPY];
    default:
        return job->urgent ? &lanes[LP_GPU_LANE_URGENT] : compute_lane(job);
    }
}

/* Of several parents in one lane, only the last is waited for. */
static void wait_for(lp__gpu *gpu, const lp__job *parent) {
    lp__stream_wait *wait = gpu->waits;
    lp__stream_wait *end = gpu->waits + gpu->wait_count;
    while (wait < end && wait->lane != parent->lane)
        wait++;
    if (wait == end)
        gpu->wait_count++;
    else if (wait->serial >= parent->serial)
        return;
    *wait = (lp__stream_wait){parent->lane, parent->serial, parent->event};
}

/* ---- In flight ---- */

static void offer_room(lp__gpu *gpu) {
    if (gpu->offer_count > 0)
        lp__gpu_take_offers(gpu);
    if (lp__gpu_has_backlog(gpu))
        lp__cuda_wake(&gpu->feeder_asleep);
}

static void release_event(lp__event *event) {
    if (--event->users > 0)
        return;
    lp__gpu *gpu = event->gpu;
    event->next_free = gpu->free_events;
    gpu->free_events = event;
    offer_room(gpu);
}

static uint8_t weigh(const lp__job *job) {
    if (job->route != LP_ROUTE_STAGED)
        return 1;
    size_t pieces = lp__transfer_pieces(job);
    size_t room = job->gpu->max_in_flight - job->gpu->in_flight;
    size_t most = room < MAX_LEG ? room : MAX_LEG;
    return (uint8_t)(pieces < most ? pieces : most);
}

void lp__job_take_off(lp__job *job) {
    lp__gpu *gpu = job->gpu;
    job->lane = choose_lane(job);
    job->traced_ns = lp__trace_clock();
    job->event = gpu->free_events;
    gpu->free_events = job->event->next_free;
    job->event->users = 1;
    job->weight = weigh(job);
    gpu->in_flight += job->weight;
    if (job->plan)
        lp__job_leave_ground(job);
    lp__circle_append(&gpu->cuda->flight, &job->flight);
    for (unsigned i = 0; i < job->parent_count; i++)
        if (job->parents[i]->stage == LP_JOB_ENQUEUED && job->parents[i]->lane != job->lane)
            wait_for(gpu, job->parents[i]);
    for (unsigned i = 0; i < gpu->wait_count; i++)
        gpu->waits[i].event->users++;
}

static bool has_more_legs(const lp__job *job) {
    return job->route == LP_ROUTE_STAGED && !job->doomed && lp__transfer_pieces(job) > 0;
}

static void land(lp__job *job, lp__jobs *retired) {
    lp__gpu *gpu = job->gpu;
    lp__circle_remove(&job->flight);
    gpu->in_flight -= job->weight;
    if (job->stage == LP_JOB_WAITING && has_more_legs(job))
        lp__job_admit(job);
    else
        retire(job, false, retired);
    release_event(job->event);
    offer_room(gpu); /* also if another feeder holds on to the event */
}

void lp__job_enqueued(lp__job *job, bool recorded, lp__jobs *retired) {
    lp__gpu *gpu = job->gpu;
    while (gpu->wait_count > 0)
        release_event(gpu->waits[--gpu->wait_count].event);
    if (!recorded) {
        land(job, retired);
        return;
    }
    lp__lane *lane = job->lane;
    if (!lane->jobs.first)
        lp__gpu_rouse_poller(gpu, LP_NAP_LONG);
    job->serial = lane->appended++;
    lp__jobs_append(&lane->jobs, job);
    if (!has_more_legs(job))
        advance(job, LP_JOB_ENQUEUED);
}

/* From when the host knew of nothing that held the job back, until it saw the job done. */
static void trace_landing(lp__job *job) {
    static const char *const names[LP_GPU_LANES] = {"compute 1", "compute 2", "compute 3", "urgent",
                                                    "upload",    "download",  "copy"};
    lp__lane *lane = job->lane;
    uint64_t start = job->traced_ns > lane->traced_until ? job->traced_ns : lane->traced_until;
    for (unsigned i = 0; i < job->parent_count; i++)
        if (job->parents[i]->traced_ns > start)
            start = job->parents[i]->traced_ns;
    if (!lane->track.name[0])
        (void)snprintf(lane->track.name, sizeof lane->track.name, "GPU %d %s (host-observed)",
                       job->gpu->index, names[lane - job->gpu->lanes]);
    lane->traced_until = job->traced_ns = lp__now_ns();
    lp__trace_gpu_span(&lane->track, job->task, start, job->traced_ns);
}

void lp__lane_land(lp__lane *lane, lp__jobs *retired) {
    if (lane->jobs.first->traced_ns)
        trace_landing(lane->jobs.first);
    lane->taken++;
    lane->running_since = 0;
    lane->overran = false;
    land(lp__jobs_take(&lane->jobs), retired);
}
