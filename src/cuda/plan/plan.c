#include "cuda/plan/plan.h"

#include "base/alloc.h"
#include "base/container.h"
#include "cuda/memory/buffer.h"
#include "pool/layer.h"

/* It outlives every manager. Only a plan's own lock is taken under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t left = PTHREAD_COND_INITIALIZER;
static lp__hash_table recordings;

lp_cuda *lp__gpu_plan_enter(lp__gpu_plan *recording) {
    pthread_mutex_lock(&lock);
    lp_cuda *cuda = recording->cuda;
    if (cuda)
        cuda->plan_visitors++;
    pthread_mutex_unlock(&lock);
    return cuda;
}

void lp__gpu_plan_leave(lp_cuda *cuda) {
    pthread_mutex_lock(&lock);
    if (--cuda->plan_visitors == 0)
        pthread_cond_broadcast(&left);
    pthread_mutex_unlock(&lock);
}

/* ---- Buffers ---- */

lp__plan_buffer *lp__gpu_plan_buffer(lp__gpu_plan *recording, lp_cuda_buffer *buffer) {
    size_t hash = lp__hash_address(buffer);
    for (lp__hash_link *at = *lp__hash_chain(&recording->by_buffer, hash); at; at = at->next)
        if (LP_CONTAINER(at, lp__plan_buffer, link)->buffer == buffer)
            return LP_CONTAINER(at, lp__plan_buffer, link);
    lp__plan_buffer *held = lp__alloc(sizeof *held);
    if (!held)
        return NULL;
    *held = (lp__plan_buffer){.next = recording->buffers, .buffer = buffer};
    recording->buffers = held;
    recording->buffer_count++;
    lp__hash_insert(&recording->by_buffer, &held->link, hash);
    lp__buffer_retain(buffer);
    return held;
}

/* A later recording may get this one's address, and must not count as the author. */
static void release_buffer(const lp__gpu_plan *recording, lp_cuda_buffer *buffer) {
    pthread_mutex_lock(&buffer->cuda->order_lock);
    if (buffer->history.author == recording)
        buffer->history.author = NULL;
    pthread_mutex_unlock(&buffer->cuda->order_lock);
    lp_cuda_buffer_release(buffer);
}

/* ---- The order of runs ---- */

static size_t list_accesses(const lp__gpu_plan *recording, lp__access *accesses) {
    size_t count = 0;
    for (const lp__plan_buffer *held = recording->buffers; held; held = held->next)
        if (held->used)
            accesses[count++] = (lp__access){&held->buffer->history, held->reads, held->writes};
    return count;
}

static int submit_in_order(lp__gpu_plan *recording, lp_cuda *cuda, const lp__run_request *request,
                           lp_task_options options, lp_task **out) {
    lp__sequence sequence = {.author = recording,
                             .after = options.after,
                             .after_count = options.after_count,
                             .order_only = options.order_only};
    pthread_mutex_lock(&cuda->order_lock);
    size_t size = (recording->buffer_count + 1) * sizeof(lp__access);
    lp__access *accesses = lp__scratch_new(size);
    int status = accesses ? 0 : LP_ERR_MEMORY;
    if (accesses)
        status = lp__sequence_begin(&sequence, accesses, list_accesses(recording, accesses));
    options.after = sequence.after;
    options.after_count = sequence.after_count;
    options.order_only = sequence.order_only;
    if (status == 0)
        status = lp__run_submit(request, &options, out);
    /* The run may be over, and its cleanup may have given up `*out`. */
    lp_task *run = status ? NULL : lp__plan_last_run(recording->plan);
    if (run)
        lp__sequence_commit(&sequence, run);
    pthread_mutex_unlock(&cuda->order_lock);
    lp__gpu_plan_leave(cuda);
    lp__sequence_end(&sequence);
    lp_release(run);
    if (accesses)
        lp__scratch_free(accesses, size);
    return status;
}

static int intercept_run(void *recording, const lp__run_request *request,
                         const lp_task_options *options, lp_task **out) {
    lp_cuda *cuda = lp__gpu_plan_enter(recording);
    return cuda ? submit_in_order(recording, cuda, request, *options, out)
                : lp__run_submit(request, options, out);
}

static int explain(int status) {
    if (status == LP_ERR_STATE)
        return lp__cuda_fail(status, 0, "a plan cannot change once it is submitted");
    return lp__cuda_pass(status);
}

int lp__gpu_plan_order_runs(lp__gpu_plan *recording) {
    return explain(lp__plan_intercept(recording->plan, intercept_run, recording));
}

/* ---- A recording's life ---- */

static void drop(void *arg) {
    lp__gpu_plan *recording = arg;
    lp_cuda *cuda = lp__gpu_plan_enter(recording);
    for (lp__plan_buffer *held; (held = recording->buffers); lp__free(held)) {
        recording->buffers = held->next;
        lp__hash_remove(&recording->by_buffer, &held->link);
        lp__history_clear(&held->history);
        if (cuda)
            release_buffer(recording, held->buffer);
    }
    pthread_mutex_lock(&lock);
    if (recording->plan)
        lp__hash_remove(&recordings, &recording->by_plan);
    if (recording->cuda)
        lp__list_remove(&recording->cuda->recordings, &recording->in_manager);
    pthread_mutex_unlock(&lock);
    if (cuda)
        lp__gpu_plan_leave(cuda);
    lp__free(recording);
}

/* Gives the plan's recording. If it has none, `spare` becomes that, unless it is NULL. */
static lp__gpu_plan *find(lp_cuda *cuda, lp_plan *plan, lp__gpu_plan *spare, bool *is_ours) {
    size_t hash = lp__hash_address(plan);
    pthread_mutex_lock(&lock);
    lp__hash_link *at = *lp__hash_chain(&recordings, hash);
    while (at && LP_CONTAINER(at, lp__gpu_plan, by_plan)->plan != plan)
        at = at->next;
    if (!at && spare) {
        *spare = (lp__gpu_plan){.plan = plan, .gpu_count = (size_t)cuda->gpu_count, .cuda = cuda};
        lp__hash_insert(&recordings, &spare->by_plan, hash);
        lp__list_append(&cuda->recordings, &spare->in_manager);
    }
    lp__gpu_plan *found = at ? LP_CONTAINER(at, lp__gpu_plan, by_plan) : spare;
    *is_ours = found && found->cuda == cuda;
    pthread_mutex_unlock(&lock);
    return found;
}

/* Threads that race to make the first each give the plan one, and all but one stay empty. */
int lp__gpu_plan_of(lp_cuda *cuda, lp_plan *plan, lp__gpu_plan **out) {
    bool is_ours;
    if (!(*out = find(cuda, plan, NULL, &is_ours))) {
        lp__gpu_plan *spare = lp__alloc_zeroed(sizeof *spare);
        int status = spare ? lp_plan_keep(plan, spare, drop) : LP_ERR_MEMORY;
        if (status) {
            lp__free(spare);
            return explain(status);
        }
        *out = find(cuda, plan, spare, &is_ours);
    }
    return is_ours ? 0 : LP_INVALID("the plan has GPU steps of another manager");
}

/* ---- The manager's end ---- */

/* Those that were looked at go to the back, so that the next call starts with the others. `*looks`
 * starts as SIZE_MAX, and counts down those that are left. */
static lp_task *next_last_run(lp_cuda *cuda, size_t *looks) {
    pthread_mutex_lock(&lock);
    lp_task *run = NULL;
    *looks = *looks < cuda->recordings.length ? *looks : cuda->recordings.length;
    for (; !run && *looks > 0; --*looks) {
        lp__list_link *first = cuda->recordings.first;
        lp__list_remove(&cuda->recordings, first);
        lp__list_append(&cuda->recordings, first);
        run = lp__plan_last_run(LP_CONTAINER(first, lp__gpu_plan, in_manager)->plan);
    }
    pthread_mutex_unlock(&lock);
    return run;
}

int lp__gpu_plans_await_run(lp_cuda *cuda, bool *found) {
    int status = 0, ignored;
    size_t looks = SIZE_MAX;
    *found = false;
    for (lp_task *run; !*found && (run = next_last_run(cuda, &looks)); lp_release(run)) {
        *found = lp_task_state(run) != LP_STATE_FINISHED;
        status = lp__wait_quietly(run, &ignored);
    }
    return lp__cuda_pass(status);
}

void lp__gpu_plans_close(lp_cuda *cuda) {
    pthread_mutex_lock(&lock);
    for (lp__list_link *link = cuda->recordings.first; link; link = link->next)
        LP_CONTAINER(link, lp__gpu_plan, in_manager)->cuda = NULL;
    cuda->recordings = (lp__list){0};
    while (cuda->plan_visitors > 0)
        pthread_cond_wait(&left, &lock);
    pthread_mutex_unlock(&lock);
}
