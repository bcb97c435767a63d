#include "cuda/stream/choose.h"

enum { RESERVE_DIVISOR = 8 };
/* Grandparents are looked at only through so many parents, and so many for each. */
enum { MAX_LOOKS = 4 };

unsigned lp__job_room(const lp__job *job) {
    const lp__gpu *gpu = job->gpu;
    unsigned reserve = gpu->window < RESERVE_DIVISOR ? 1 : gpu->window / RESERVE_DIVISOR;
    unsigned barred = job->waits ? 2 * reserve : job->urgent || gpu->window == 1 ? 0 : reserve;
    return gpu->in_flight + barred < gpu->window ? gpu->window - barred - gpu->in_flight : 0;
}

/* ---- What the job waits for ---- */

static lp__stream_wait *wait_on(const lp__gpu *gpu, const lp__stream *stream) {
    for (unsigned i = 0; i < gpu->wait_count; i++)
        if (gpu->waits[i].stream == stream)
            return &gpu->waits[i];
    return NULL;
}

/* Of several parents in one stream, only the last is waited for. False if they are too many. */
static bool list_waits(const lp__job *job) {
    lp__gpu *gpu = job->gpu;
    for (unsigned i = 0; i < job->parent_count; i++) {
        const lp__job *parent = job->parents[i];
        if (parent->stage != LP_JOB_ENQUEUED)
            continue;
        lp__stream_wait *wait = wait_on(gpu, parent->stream);
        if (wait && wait->serial >= parent->serial)
            continue;
        if (!wait && gpu->wait_count == lp__gpu_max_waits(gpu))
            return false;
        wait = wait ? wait : &gpu->waits[gpu->wait_count++];
        *wait = (lp__stream_wait){parent->stream, parent->serial, parent->event};
    }
    return true;
}

static bool is_at_or_behind(const lp__job *job, const lp__job *other) {
    return job->stage == LP_JOB_ENQUEUED && job->stream == other->stream &&
           job->serial >= other->serial;
}

/* Whether the job, whose waits are listed, is known to start only after the enqueued `other`. */
static bool follows(const lp__job *job, const lp__job *other) {
    const lp__stream_wait *wait = wait_on(job->gpu, other->stream);
    if (other->stage == LP_JOB_RETIRED || (wait && wait->serial >= other->serial))
        return true;
    for (unsigned i = 0; i < job->parent_count && i < MAX_LOOKS; i++) {
        const lp__job *parent = job->parents[i];
        unsigned count = parent->stage == LP_JOB_ENQUEUED ? parent->parent_count : 0;
        for (unsigned k = 0; k < count && k < MAX_LOOKS; k++)
            if (is_at_or_behind(parent->parents[k], other))
                return true;
    }
    return false;
}

/* ---- What a stream waits for ---- */

/* Each waiter depends on all the waits before it, so the last one speaks for its stream. */
static bool is_waiting(lp__stream *stream) {
    if (stream->last_waiter && !lp__job_running_parent(stream->last_waiter))
        stream->last_waiter = NULL;
    return stream->last_waiter != NULL;
}

static bool adds_no_wait(const lp__job *job, const lp__job *waiter) {
    if (follows(job, waiter))
        return true;
    for (unsigned i = 0; i < waiter->parent_count; i++)
        if (!follows(job, waiter->parents[i]))
            return false;
    return true;
}

/* ---- Choosing ---- */

typedef struct streams {
    lp__stream *begin, *end;
} streams;

static uint64_t length(const lp__stream *stream) {
    return stream->appended - stream->taken;
}

/* The shortest that does not wait. The one whose first job has run longest is passed over if there
 * is another, so that short kernels do not gather behind a long one. */
static lp__stream *stream_for_ready(streams among) {
    lp__stream *oldest = NULL, *best = NULL;
    for (lp__stream *stream = among.begin; stream < among.end; stream++) {
        if (!stream->jobs.first)
            return stream;
        if (!is_waiting(stream) && (!oldest || stream->moved_at < oldest->moved_at))
            oldest = stream;
    }
    for (lp__stream *stream = among.begin; stream < among.end; stream++)
        if (stream != oldest && !stream->last_waiter && (!best || length(stream) < length(best)))
            best = stream;
    return best ? best : oldest;
}

typedef enum fit { UNFIT, BEHIND_OTHERS, EMPTY, BEHIND_ANCESTOR, BEHIND_PARENT } fit;

/* A copy and a kernel that are not ordered could overlap, so neither is put behind the other. */
static fit fit_of(const lp__job *job, const lp__stream *stream) {
    const lp__job *last = stream->jobs.last;
    if (!stream->jobs.first)
        return EMPTY;
    const lp__stream_wait *own = wait_on(job->gpu, stream);
    if (follows(job, last))
        return own ? BEHIND_PARENT : BEHIND_ANCESTOR;
    bool related = stream->last_waiter ? adds_no_wait(job, stream->last_waiter) : own != NULL;
    return related && lp__job_is_copy(job) == lp__job_is_copy(last) ? BEHIND_OTHERS : UNFIT;
}

static lp__stream *stream_for_waiter(const lp__job *job, streams among) {
    int wait_free = 0;
    for (lp__stream *stream = among.begin; stream < among.end; stream++)
        wait_free += !is_waiting(stream);
    lp__stream *best = NULL;
    fit best_fit = UNFIT;
    for (lp__stream *stream = among.begin; stream < among.end; stream++) {
        fit here = stream->last_waiter || wait_free > 1 ? fit_of(job, stream) : UNFIT;
        if (here > best_fit || (best && here == best_fit && length(stream) < length(best))) {
            best = stream;
            best_fit = here;
        }
    }
    return best;
}

static lp__stream *stream_for(const lp__job *job) {
    lp__stream *all = job->gpu->streams;
    if (!job->waits && lp__job_is_copy(job))
        return &all[job->kind == LP_JOB_DOWNLOAD ? LP_STREAM_DOWNLOAD : LP_STREAM_UPLOAD];
    streams among = job->urgent ? (streams){all + LP_STREAM_URGENT, all + LP_STREAM_UPLOAD}
                                : (streams){all, all + LP_COMPUTE_STREAMS};
    return job->waits ? stream_for_waiter(job, among) : stream_for_ready(among);
}

static LP_RARE bool choose_among_all(lp__job *job) {
    lp__gpu *gpu = job->gpu;
    bool listed = list_waits(job);
    job->waits = gpu->wait_count > 0;
    job->stream = listed && gpu->free_events && lp__job_room(job) > 0 ? stream_for(job) : NULL;
    lp__stream_wait *own = wait_on(gpu, job->stream);
    if (own)
        *own = gpu->waits[--gpu->wait_count];
    return job->stream != NULL;
}

/* The next link of a chain: its one parent is last in a stream of its own kind, and waits there. No
 * stream fits better, and it adds no wait. */
static bool extends_chain(const lp__job *job) {
    const lp__job *parent = job->parent_count == 1 ? job->parents[0] : NULL;
    return parent && parent->stage == LP_JOB_ENQUEUED && parent->gpu == job->gpu &&
           parent->urgent == job->urgent && parent->stream->jobs.last == parent &&
           is_waiting(parent->stream);
}

bool lp__job_choose_stream(lp__job *job) {
    job->gpu->wait_count = 0;
    if (!extends_chain(job))
        return choose_among_all(job);
    job->waits = true;
    job->stream = job->gpu->free_events && lp__job_room(job) > 0 ? job->parents[0]->stream : NULL;
    return job->stream != NULL;
}
