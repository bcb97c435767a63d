#include "cuda/stream/poller.h"

#include "base/container.h"
#include "base/log.h"
#include "base/os/futex.h"
#include "base/os/processor.h"
#include "base/os/thread.h"
#include "cuda/driver/context.h"
#include "cuda/driver/fault.h"
#include "cuda/stream/dispatch.h"
#include "cuda/stream/finish.h"
#include "cuda/stream/ties.h"
#include "pool/layer.h"

/* Each sleep is an eighth of the time since the last news, so that a result is seen at most an
 * eighth late, plus the system's timer slack. */
#define MIN_SLEEP_NS UINT64_C(10000)
#define MAX_SLEEP_NS LP_NS_PER_MS
/* New work cuts a sleep short if it is longer than this. */
#define BRIEF_SLEEP_NS UINT64_C(100000)
/* The poller takes two of these to see that the submit thread has stopped polling. */
#define STANDBY_NS (MAX_SLEEP_NS / 2)

/* After the last completion it naps for this long, so that a submitter need not wake it. */
#define LINGER_NS (2 * LP_NS_PER_MS)
/* A window that varies holds about this much work, which outlasts the poller's longest sleep. */
#define WINDOW_NS (2 * MAX_SLEEP_NS)

/* How long a device may seem hung before its jobs are given up; overrun_ns if that is less. */
#define MAX_GRACE_NS (2000 * LP_NS_PER_MS)

/* A query that fails this often in a row will never tell us anything: that counts as a fault. */
enum { MAX_FAILED_QUERIES = 8 };

typedef struct poller {
    lp__gpu *gpu;
    lp_cuda *cuda;
    lp__gpu_guard guard; /* lasts from the first job on */
    lp__jobs retired;
    uint64_t woken_at;
    unsigned submit_polls, direct_polls; /* at its last look */
} poller;

static lp__cu_result query(const lp__job *job) {
    return job->cuda->driver.cuEventQuery(job->event->handle);
}

/* How many of the jobs from `first`, which is done, to `last` are done. The enqueuing thread only
 * appends, so their links hold still without the lock. Errors are left for when their job comes
 * first. */
static uint64_t count_done(const lp__job *first, const lp__job *last) {
    if (first == last || query(last) == 0)
        return last->serial - first->serial + 1;
    uint64_t done = 1;
    for (const lp__job *job = first->next; job != last && query(job) == 0; job = job->next)
        done++;
    return done;
}

/* Adds to the times of the timed jobs among the `done` from `job` on. */
static void read_timers(lp__job *job, uint64_t done) {
    for (; done > 0; job = --done > 0 ? job->next : NULL) {
        if (!job->timers_unread)
            continue;
        const lp__cu_event *timers = job->event->timers;
        float ms = 0;
        job->time_lost |= job->cuda->driver.cuEventElapsedTime(&ms, timers[0], timers[1]) != 0;
        job->gpu_ns += ms > 0 ? (uint64_t)((double)ms * LP_NS_PER_MS) : 0;
        job->timers_unread = false;
        job->has_time = true;
    }
}

static void watch_for_overrun(lp__gpu *gpu, lp__stream *stream) {
    uint64_t now = lp__now_ns();
    if (stream->running_since == 0 && !lp__job_running_parent(stream->jobs.first))
        stream->running_since = now;
    if (stream->running_since == 0 || stream->overran ||
        now - stream->running_since < gpu->overrun_ns || gpu->cuda->fault_reported)
        return;
    stream->overran = true;
    char what[512];
    lp__job_describe(stream->jobs.first, what, sizeof what);
    lp__gpu_unlock(gpu);
    lp__log("GPU %d (%s): %s has been running for over %g ms%s", gpu->index, gpu->name, what,
            (double)gpu->overrun_ns / LP_NS_PER_MS,
            gpu->info.watchdog ? "; the device's watchdog may end it" : "");
    lp__gpu_lock(gpu);
}

/* A job can be seen done before a parent in another stream is. A traced one then completes after
 * that parent, so that their spans are in order. The parent is done too, unless the job failed to
 * wait for it. */
static bool would_outrun_parent(const lp__job *job) {
    for (unsigned i = 0; job->traced_ns && !job->status && i < job->parent_count; i++)
        if (job->parents[i]->stage == LP_JOB_ENQUEUED)
            return true;
    return false;
}

/* The application may destroy its event once the task has finished, so no thread may be about to
 * make a stream wait for it. */
static bool is_in_use(const lp__event *event) {
    return event->kind == LP_EVENT_BORROWED && event->users > 1;
}

static bool may_complete(const lp__job *job) {
    return !is_in_use(job->event) && !would_outrun_parent(job);
}

/* `abandon` says that the job's work may still run after its task has ended. */
static void fail_first(lp__stream *stream, bool abandon, lp__jobs *retired) {
    if (abandon)
        lp__store(&stream->jobs.first->cuda->abandoned, true, LP_RELAXED);
    lp__job_fail_by_fault(stream->jobs.first);
    lp__stream_complete(stream, retired);
}

static bool poll_stream(lp__gpu *gpu, lp__stream *stream, lp__jobs *retired) {
    lp__job *first = stream->jobs.first, *last = stream->jobs.last;
    lp__gpu_unlock(gpu);
    lp__cu_result result = query(first);
    uint64_t done = result == 0 ? count_done(first, last) : 0;
    read_timers(first, done);
    bool failed = result != 0 && result != LP_CU_ERROR_NOT_READY;
    stream->failed_queries = failed ? stream->failed_queries + 1 : 0;
    bool dead = failed && lp__cu_error_kind(result) == LP_CU_STICKY;
    bool unknowable = !dead && stream->failed_queries >= MAX_FAILED_QUERIES;
    if (dead || unknowable)
        lp__gpu_fault(gpu, result);
    lp__gpu_lock(gpu);

    lp__gpu_notice_cancels(gpu);
    if ((dead || unknowable) && !is_in_use(first->event)) {
        fail_first(stream, unknowable, retired);
        return true;
    }
    uint64_t completed = 0;
    for (; completed < done && may_complete(stream->jobs.first); completed++)
        lp__stream_complete(stream, retired);
    if (done == 0 && first->kind != LP_JOB_IMPORT)
        watch_for_overrun(gpu, stream);
    return completed > 0;
}

static bool needs_dropped_work(const lp__job *job) {
    for (unsigned i = 0; i < job->parent_count; i++) {
        const lp__job *parent = job->parents[i];
        if ((parent->gpu != job->gpu || parent->kind == LP_JOB_IMPORT) &&
            parent->stage == LP_JOB_RETIRED && parent->will_fail)
            return true;
    }
    return lp__job_copies_across(job);
}

/* Streams share hardware queues, so one stream that hangs may hold up all the others. */
static bool may_be_hung(const lp__gpu *gpu) {
    for (int i = 0; i < LP_STREAMS; i++)
        if (gpu->streams[i].jobs.first && needs_dropped_work(gpu->streams[i].jobs.first))
            return true;
    return gpu->hung;
}

/* Gives up the jobs of a device that seems to wait for work that the fault has dropped. */
static void abandon_if_hung(lp__gpu *gpu, lp__jobs *retired) {
    uint64_t fault_at = gpu->cuda->fault_reported;
    uint64_t quiet = lp__now_ns() - (gpu->completed_at > fault_at ? gpu->completed_at : fault_at);
    if ((quiet < MAX_GRACE_NS && quiet < gpu->overrun_ns) || !may_be_hung(gpu))
        return;
    gpu->hung = true;
    for (lp__stream *stream = gpu->streams; stream < gpu->streams + LP_STREAMS; stream++)
        while (stream->jobs.first)
            fail_first(stream, true, retired);
}

/* After a fault the application's stream may wait for dropped work, and it uses nothing of ours. */
static bool poll_imports(lp__gpu *gpu, lp__jobs *retired) {
    bool completed = false;
    for (lp__list_link *link = gpu->imports.first, *next; link; link = next) {
        lp__stream *stream = &LP_CONTAINER(link, lp__import, link)->stream;
        next = link->next;
        if (gpu->cuda->fault_reported && !is_in_use(stream->jobs.first->event))
            fail_first(stream, false, retired);
        else
            completed |= poll_stream(gpu, stream, retired);
    }
    return completed;
}

/* Shrinks at once to fit the jobs that were just seen done, and grows by at most as many again. */
static void resize_window(lp__gpu *gpu, unsigned done, uint64_t now) {
    uint64_t since = gpu->completed_at > gpu->busy_since ? gpu->completed_at : gpu->busy_since;
    uint64_t fits = WINDOW_NS * done / (now - since + 1), most = gpu->window + done;
    most = most < gpu->max_in_flight ? most : gpu->max_in_flight;
    gpu->window = (unsigned)(fits < gpu->min_window ? gpu->min_window : fits < most ? fits : most);
}

static uint64_t jobs_taken(const lp__gpu *gpu) {
    uint64_t taken = 0;
    for (int i = 0; i < LP_STREAMS; i++)
        taken += gpu->streams[i].taken;
    return taken;
}

void lp__gpu_poll(lp__gpu *gpu, lp__jobs *retired) {
    if (gpu->polling)
        return;
    gpu->polling = true;
    bool varies = gpu->min_window < gpu->max_in_flight;
    uint64_t before = varies ? jobs_taken(gpu) : 0;
    bool completed = poll_imports(gpu, retired);
    for (int i = 0; i < LP_STREAMS; i++)
        if (gpu->streams[i].jobs.first)
            completed |= poll_stream(gpu, &gpu->streams[i], retired);
    if (completed && varies)
        resize_window(gpu, (unsigned)(jobs_taken(gpu) - before), lp__now_ns());
    if (completed)
        gpu->completed_at = lp__now_ns();
    else if (gpu->cuda->fault_reported)
        abandon_if_hung(gpu, retired);
    gpu->polling = false;
}

/* ---- The loop: each step starts and ends with the lock ---- */

static bool any_enqueued(const lp__gpu *gpu) {
    for (int i = 0; i < LP_STREAMS; i++)
        if (gpu->streams[i].jobs.first)
            return true;
    return gpu->imports.first != NULL;
}

static void enter(poller *self) {
    lp__gpu_unlock(self->gpu);
    lp__gpu_enter_quietly(self->gpu, &self->guard);
    lp__gpu_lock(self->gpu);
}

static void sleep_until(poller *self, uint64_t deadline_ns, lp__sleep_kind kind) {
    lp__gpu *gpu = self->gpu;
    gpu->poller_sleep = kind;
    lp__store(&gpu->poller_asleep, 1, LP_RELAXED);
    lp__gpu_sleep(gpu, &gpu->poller_asleep, deadline_ns);
    if (gpu->poller_sleep != kind)
        self->woken_at = lp__now_ns();
    gpu->poller_sleep = LP_SLEEP_BRIEF;
}

static void back_off(poller *self) {
    uint64_t now = lp__now_ns(), completed_at = self->gpu->completed_at;
    uint64_t length = (now - (completed_at > self->woken_at ? completed_at : self->woken_at)) / 8;
    if (now - self->gpu->waiter_polled_at < BRIEF_SLEEP_NS && length < BRIEF_SLEEP_NS)
        length = BRIEF_SLEEP_NS; /* a waiter is quicker, and we would only get in its way */
    length = length < MIN_SLEEP_NS ? MIN_SLEEP_NS : length > MAX_SLEEP_NS ? MAX_SLEEP_NS : length;
    sleep_until(self, now + length, length > BRIEF_SLEEP_NS ? LP_SLEEP_LONG : LP_SLEEP_BRIEF);
}

static bool submit_thread_polls(poller *self) {
    unsigned before = self->submit_polls;
    self->submit_polls = self->gpu->submit_polls;
    return self->submit_polls != before && !lp__load(&self->gpu->submit_asleep, LP_RELAXED);
}

static void step(poller *self) {
    lp__gpu_leave_shared_if_untied(self->gpu);
    if (submit_thread_polls(self)) {
        sleep_until(self, lp__now_ns() + STANDBY_NS, LP_SLEEP_STANDBY);
        return;
    }
    if (self->direct_polls != self->gpu->direct_polls) {
        self->direct_polls = self->gpu->direct_polls;
        sleep_until(self, lp__now_ns() + BRIEF_SLEEP_NS, LP_SLEEP_BRIEF);
        return;
    }
    if (!any_enqueued(self->gpu)) {
        uint64_t now = lp__now_ns();
        if (now - self->gpu->completed_at < LINGER_NS && !self->cuda->background_only)
            sleep_until(self, now + BRIEF_SLEEP_NS, LP_SLEEP_BRIEF);
        else
            sleep_until(self, LP_FOREVER, LP_SLEEP_LONG);
        return;
    }
    if (!self->guard.gpu)
        enter(self);
    lp__gpu_poll(self->gpu, &self->retired);
    lp__jobs_finish(self->gpu, &self->retired);
    if (any_enqueued(self->gpu))
        back_off(self);
}

void *lp__poller_main(void *gpu) {
    poller self = {.gpu = gpu, .cuda = ((lp__gpu *)gpu)->cuda, .woken_at = lp__now_ns()};
    lp__thread_begin("lp-gpu-poller");
    lp__heap_attach(); /* so that the records it frees go home in batches */
    lp__gpu_lock(self.gpu);
    while (!lp__load(&self.cuda->stopping, LP_RELAXED))
        step(&self);
    lp__gpu_unlock(self.gpu);
    lp__gpu_leave(&self.guard);
    return NULL;
}
