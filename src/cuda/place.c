/* Choosing a device for a job that may run on any. Everything here is under the manager's lock.
 *
 * Such a job waits in the offers of every device that could run it, so one that only a busy device
 * can run holds up no other. A device takes a few at a time, and so a faster one takes more. */
#include "base/container.h"
#include "cuda/plan.h"

/* A device's window is its part of the offers, as if it were SLOWNESS times slower than the rest.
 * So short jobs get a deep queue, and a slow device holds little when the offers run out. With two,
 * the next job is there when one ends. */
enum { MIN_WINDOW = 2, MAX_WINDOW = 32, SLOWNESS = 8 };

/* A device looks at so many offers for its own data, and passes the first one over so often. */
enum { LOOK_AHEAD = 16 };

/* ---- Room ---- */

static size_t load(const lp__gpu *gpu) {
    return gpu->in_flight + gpu->grounded;
}

static bool within_window(const lp__gpu *gpu) {
    size_t window = gpu->offer_count / (SLOWNESS * (size_t)gpu->cuda->gpu_count);
    window = window < MIN_WINDOW ? MIN_WINDOW : window > MAX_WINDOW ? MAX_WINDOW : window;
    return load(gpu) < window && load(gpu) < gpu->max_in_flight;
}

/* One job is let in past the window, or tasks that name the device could keep all out for good. */
static bool has_room(const lp__gpu *gpu) {
    return within_window(gpu) || (gpu->placed == 0 && load(gpu) < gpu->max_in_flight);
}

/* ---- Preference ---- */

static uint64_t bytes_there(const lp__job *job, const lp__gpu *gpu) {
    uint64_t bytes = 0;
    for (unsigned i = 0; i < job->plan->claim_count; i++) {
        const lp__claim *claim = &job->plan->claims[i];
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
        if (job->plan->offers[i].eligible && has_room(gpu) && is_better(job, gpu, best))
            best = gpu;
    }
    return best;
}

static lp__job *offered_job(lp__circle *link) {
    return LP_CONTAINER(link, lp__candidacy, link)->job;
}

static uint64_t bytes_missing(const lp__job *job, const lp__gpu *gpu) {
    uint64_t bytes = 0;
    for (unsigned i = 0; i < job->plan->claim_count; i++)
        bytes += job->plan->claims[i].reads ? job->plan->claims[i].buffer->size : 0;
    return bytes - bytes_there(job, gpu);
}

/* When all devices are busy, only one has room at a time. Then it is the job that is chosen. */
static lp__job *best_offer(lp__gpu *gpu) {
    lp__circle *offers = &gpu->offers[!lp__circle_empty(&gpu->offers[1])];
    lp__job *first = offered_job(offers->next);
    if (first->plan->passed_over >= LOOK_AHEAD || bytes_missing(first, gpu) == 0)
        return first;
    lp__circle *link = offers->next->next;
    for (int looks = 1; looks < LOOK_AHEAD && link != offers; looks++, link = link->next) {
        lp__job *job = offered_job(link);
        if (bytes_missing(job, gpu) == 0 && bytes_there(job, gpu) > 0) {
            first->plan->passed_over++;
            return job;
        }
    }
    return first;
}

/* ---- Offers ---- */

static void assign(lp__job *job, lp__gpu *gpu) {
    job->gpu = gpu;
    job->plan->placed = job->plan->grounded = true;
    gpu->placed++;
    gpu->grounded++;
    lp__job_admit(job);
}

static void withdraw(lp__job *job) {
    for (int i = 0; i < job->cuda->gpu_count; i++)
        if (job->plan->offers[i].eligible) {
            lp__circle_remove(&job->plan->offers[i].link);
            job->cuda->gpus[i].offer_count--;
        }
}

void lp__gpu_take_offers(lp__gpu *gpu) {
    while (gpu->offer_count > 0 && has_room(gpu)) {
        lp__job *job = best_offer(gpu);
        lp__gpu *best = best_device(job, gpu);
        withdraw(job);
        assign(job, best);
    }
}

static void offer(lp__job *job) {
    lp_cuda *cuda = job->cuda;
    for (int i = 0; i < cuda->gpu_count; i++) {
        lp__candidacy *made = &job->plan->offers[i];
        if (!made->eligible)
            continue;
        made->job = job;
        lp__circle_append(&cuda->gpus[i].offers[job->urgent], &made->link);
        cuda->gpus[i].offer_count++;
    }
    for (int i = 0; i < cuda->gpu_count; i++)
        lp__gpu_take_offers(&cuda->gpus[i]);
}

static bool has_most_data(const lp__job *job, const lp__gpu *gpu) {
    uint64_t here = bytes_there(job, gpu);
    for (int i = 0; i < job->cuda->gpu_count; i++)
        if (job->plan->offers[i].eligible && bytes_there(job, &job->cuda->gpus[i]) > here)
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
            !job->plan->offers[gpu->index].eligible || load(gpu) >= gpu->max_in_flight ||
            !has_most_data(job, gpu))
            continue;
        parent->followed = true;
        assign(job, gpu);
        return true;
    }
    return false;
}

bool lp__job_seek_place(lp__job *job) {
    lp__plan *plan = job->plan;
    if (plan->held)
        return plan->parked = true;
    if (plan->on_host)
        lp__plan_announce(plan);
    if (!plan->offers || plan->placed || job->doomed)
        return false;
    if (!follow_parent(job))
        offer(job);
    return true;
}

/* ---- Leaving ---- */

void lp__job_leave_ground(lp__job *job) {
    job->gpu->grounded -= job->plan->grounded;
    job->plan->grounded = false;
}

void lp__job_leave_place(lp__job *job) {
    lp__job_leave_ground(job);
    job->gpu->placed -= job->plan->placed;
    job->plan->placed = false;
    lp__gpu_take_offers(job->gpu);
}

bool lp__job_place_elsewhere(lp__job *job) {
    lp__candidacy *offers = job->plan->offers;
    if (!offers)
        return false;
    offers[job->gpu->index].eligible = false;
    for (int i = 0; i < job->cuda->gpu_count; i++)
        if (offers[i].eligible) {
            lp__job_leave_place(job);
            lp__job_admit(job);
            return true;
        }
    return false;
}
