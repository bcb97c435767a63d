#include "cuda/placement/place.h"

#include "base/container.h"
#include "cuda/memory/buffer.h"
#include "cuda/placement/conflict.h"

/* A device's window is its part of the offers, as if it were SLOWNESS times slower than the rest.
 * So short jobs get a deep queue, and a slow device holds little when the offers run out. With two,
 * the next job is there when one ends. */
enum { MIN_WINDOW = 2, MAX_WINDOW = 32, SLOWNESS = 8 };

/* A device looks at so many offers for its own data, and passes the first one over so often. */
enum { LOOK_AHEAD = 16 };

static size_t load(const lp__gpu *gpu) {
    return gpu->in_flight + gpu->pending;
}

static bool within_window(const lp__gpu *gpu) {
    size_t window = gpu->offer_count / (SLOWNESS * (size_t)gpu->cuda->gpu_count);
    window = window < MIN_WINDOW ? MIN_WINDOW : window > MAX_WINDOW ? MAX_WINDOW : window;
    return load(gpu) < window && load(gpu) < gpu->window;
}

/* One job is let in past the window, or tasks that name the device could keep all out for good. */
static bool has_room(const lp__gpu *gpu) {
    return within_window(gpu) || (gpu->placed == 0 && load(gpu) < gpu->window);
}

/* Offers are ready to run, so neither jobs that wait nor those of lower priority keep them out. */
static bool has_reserved_room(const lp__gpu *gpu) {
    if (gpu->in_flight >= gpu->window)
        return false;
    return (gpu->placed_waiting > 0 && gpu->placed - gpu->placed_waiting < MIN_WINDOW) ||
           (gpu->offers[1].length > 0 && gpu->placed_urgent == 0);
}

static uint64_t bytes_there(const lp__job *job, const lp__gpu *gpu) {
    uint64_t bytes = 0;
    for (unsigned i = 0; i < job->needs->claim_count; i++) {
        const lp__claim *claim = &job->needs->claims[i];
        const lp__replica *replica = lp__replica_on(claim->buffer, gpu);
        if (claim->reads && (replica->valid || replica->arriving))
            bytes += claim->buffer->size;
    }
    return bytes;
}

static bool is_better(const lp__job *job, const lp__gpu *gpu, const lp__gpu *other) {
    if (within_window(gpu) != within_window(other))
        return within_window(gpu);
    uint64_t here = bytes_there(job, gpu), there = bytes_there(job, other);
    if (here != there)
        return here > there;
    if (!gpu->info.watchdog != !other->info.watchdog)
        return !gpu->info.watchdog;
    return load(gpu) < load(other);
}

/* `best` is eligible and has room. */
static lp__gpu *best_device(const lp__job *job, lp__gpu *best) {
    for (int i = 0; i < job->cuda->gpu_count; i++) {
        lp__gpu *gpu = &job->cuda->gpus[i];
        if (job->needs->offers[i].eligible && has_room(gpu) && is_better(job, gpu, best))
            best = gpu;
    }
    return best;
}

static lp__job *offered_job(lp__list_link *link) {
    return LP_CONTAINER(link, lp__candidate, link)->job;
}

static uint64_t bytes_missing(const lp__job *job, const lp__gpu *gpu) {
    uint64_t bytes = 0;
    for (unsigned i = 0; i < job->needs->claim_count; i++)
        bytes += job->needs->claims[i].reads ? job->needs->claims[i].buffer->size : 0;
    return bytes - bytes_there(job, gpu);
}

/* When all devices are busy, only one has room at a time. Then it is the job that is chosen. */
static lp__job *best_offer(lp__gpu *gpu) {
    lp__list_link *link = gpu->offers[gpu->offers[1].length > 0].first;
    lp__job *first = offered_job(link);
    if (first->needs->passed_over >= LOOK_AHEAD || bytes_missing(first, gpu) == 0)
        return first;
    for (int looks = 1; looks < LOOK_AHEAD && (link = link->next); looks++) {
        lp__job *job = offered_job(link);
        if (bytes_missing(job, gpu) == 0 && bytes_there(job, gpu) > 0) {
            first->needs->passed_over++;
            return job;
        }
    }
    return first;
}

static void assign(lp__job *job, lp__gpu *gpu) {
    job->gpu = gpu;
    job->needs->placed = job->needs->pending = true;
    job->needs->placed_waiting = lp__job_running_parent(job) != NULL;
    gpu->placed++;
    gpu->placed_waiting += job->needs->placed_waiting;
    gpu->placed_urgent += job->urgent;
    gpu->pending++;
    lp__job_make_ready(job);
}

static void withdraw(lp__job *job) {
    for (int i = 0; i < job->cuda->gpu_count; i++)
        if (job->needs->offers[i].eligible) {
            lp__list_remove(&job->cuda->gpus[i].offers[job->urgent], &job->needs->offers[i].link);
            job->cuda->gpus[i].offer_count--;
        }
}

void lp__gpu_take_offers(lp__gpu *gpu) {
    while (gpu->offer_count > 0 && (has_room(gpu) || has_reserved_room(gpu))) {
        lp__job *job = best_offer(gpu);
        lp__gpu *best = best_device(job, gpu);
        withdraw(job);
        assign(job, best);
    }
}

static void offer(lp__job *job) {
    lp_cuda *cuda = job->cuda;
    for (int i = 0; i < cuda->gpu_count; i++) {
        lp__candidate *made = &job->needs->offers[i];
        if (!made->eligible)
            continue;
        made->job = job;
        lp__list_append(&cuda->gpus[i].offers[job->urgent], &made->link);
        cuda->gpus[i].offer_count++;
    }
    for (int i = 0; i < cuda->gpu_count; i++)
        lp__gpu_take_offers(&cuda->gpus[i]);
}

static bool has_most_data(const lp__job *job, const lp__gpu *gpu) {
    uint64_t here = bytes_there(job, gpu);
    for (int i = 0; i < job->cuda->gpu_count; i++)
        if (job->needs->offers[i].eligible && bytes_there(job, &job->cuda->gpus[i]) > here)
            return false;
    return true;
}

/* A child could start no sooner on another device than behind its running parent. So one child of
 * each parent may pass the window, which keeps a chain together and lets a fan spread. */
static bool follow_parent(lp__job *job) {
    for (unsigned i = 0; i < job->parent_count; i++) {
        lp__job *parent = job->parents[i];
        lp__gpu *gpu = parent->gpu;
        if (parent->stage != LP_JOB_ENQUEUED || parent->followed ||
            !job->needs->offers[gpu->index].eligible || load(gpu) >= gpu->window ||
            !has_most_data(job, gpu))
            continue;
        parent->followed = true;
        assign(job, gpu);
        return true;
    }
    return false;
}

/* A job with a running parent is never offered, since ready jobs would queue behind it there. */
static bool take_spare_room(lp__job *job) {
    for (int i = 0; i < job->cuda->gpu_count; i++) {
        lp__gpu *gpu = &job->cuda->gpus[i];
        if (job->needs->offers[i].eligible && has_room(gpu)) {
            assign(job, best_device(job, gpu));
            return true;
        }
    }
    return false;
}

bool lp__job_seek_place(lp__job *job) {
    lp__needs *needs = job->needs;
    if (needs->held)
        return needs->deferred = true;
    lp__conflicts_begin(job);
    for (unsigned i = 0; needs->on_host && !needs->pending_readback && i < needs->claim_count; i++)
        needs->claims[i].buffer->pending_readback += needs->claims[i].reads;
    needs->pending_readback = needs->on_host;
    if (!needs->offers || needs->placed || job->will_fail)
        return false;
    lp__job *const *parent = lp__job_running_parent(job);
    if (!parent) {
        offer(job);
    } else if (!follow_parent(job) && !take_spare_room(job)) {
        job->parents_met = (unsigned)(parent - job->parents);
        lp__jobs_append(&(*parent)->waiters, job);
    }
    return true;
}

void lp__job_end_pending(lp__job *job) {
    job->gpu->pending -= job->needs->pending;
    job->needs->pending = false;
}

void lp__job_leave_place(lp__job *job) {
    lp__job_end_pending(job);
    job->gpu->placed -= job->needs->placed;
    job->gpu->placed_waiting -= job->needs->placed_waiting;
    job->gpu->placed_urgent -= job->needs->placed && job->urgent;
    job->needs->placed = job->needs->placed_waiting = false;
    lp__gpu_take_offers(job->gpu);
}

bool lp__job_has_other_device(const lp__job *job) {
    for (int i = 0; job->needs->offers && i < job->cuda->gpu_count; i++)
        if (job->needs->offers[i].eligible && i != job->gpu->index)
            return true;
    return false;
}

bool lp__job_rule_out_device(lp__job *job) {
    if (!lp__job_has_other_device(job))
        return false;
    job->needs->offers[job->gpu->index].eligible = false;
    lp__job_leave_place(job);
    return true;
}
