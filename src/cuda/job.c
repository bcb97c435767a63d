/* A job's dealings with the scheduler: its task, its parents, and its end. */
#include "cuda/job.h"

#include "base/alloc.h"
#include "cuda/manager.h"
#include "cuda/module.h"
#include "cuda/plan.h"
#include "pool/layer.h"

#include <stdio.h>
#include <string.h>

static const char job_tag;

/* ---- Memory ---- */

void lp__job_free(void *job) {
    lp__plan_free(((lp__job *)job)->plan);
    lp__scratch_free(job, ((lp__job *)job)->size);
}

static int check_options(const lp_cuda_task_options *options, size_t *name_size) {
    if (options->after_count > LP_MAX_PARENTS)
        return lp__cuda_fail(LP_ERR_LIMIT, 0, "after_count is past LP_MAX_PARENTS");
    if (options->after_count && !options->after)
        return lp__cuda_fail(LP_ERR_INVALID, 0, "`after` is NULL, but after_count is not 0");
    *name_size = options->name ? strnlen(options->name, LP_MAX_NAME + 1) + 1 : 0;
    if (*name_size > LP_MAX_NAME + 1)
        return lp__cuda_fail(LP_ERR_LIMIT, 0, "the task's name is longer than LP_MAX_NAME");
    return 0;
}

/* A type's size is a multiple of its alignment. malloc's is the least, for flexible arrays. */
static size_t alignment_for(size_t size) {
    size_t bits = size | LP_CACHE_LINE, alignment = bits & (~bits + 1);
    return alignment > alignof(max_align_t) ? alignment : alignof(max_align_t);
}

/* One allocation: the job, its parents, the payload, the name. */
int lp__job_create(lp__gpu *gpu, lp__job_kind kind, const lp_cuda_task_options *options,
                   lp__payload *payload, lp__job **out) {
    size_t name_size = 0;
    int status = check_options(options, &name_size);
    if (status)
        return status;
    size_t payload_size = payload ? payload->size : 0;
    size_t slack = payload_size ? alignment_for(payload_size) - 1 : 0;
    size_t head = sizeof(lp__job) + options->after_count * sizeof(lp__job *);
    size_t offset = (head + slack) & ~slack;
    size_t size = offset + payload_size + name_size;
    lp__job *job = lp__scratch_new(size);
    if (!job)
        return lp__cuda_pass(LP_ERR_MEMORY);
    memset(job, 0, head); /* much faster than the string instruction that an initializer gets */
    job->cuda = gpu->cuda;
    job->gpu = gpu;
    job->cleanup = options->cleanup;
    job->cleanup_arg = options->cleanup_arg;
    job->kind = (uint8_t)kind;
    job->size = size;
    job->urgent = options->priority == LP_PRIORITY_HIGH;
    char *bytes = (char *)job + offset;
    if (payload)
        payload->bytes = bytes;
    if (name_size)
        job->name = memcpy(bytes + payload_size, options->name, name_size);
    *out = job;
    return 0;
}

static void release_parents(const lp__job *job) {
    for (unsigned i = 0; i < job->parent_count; i++)
        lp_release(job->parents[i]->task);
}

static lp_cuda_kernel *kernel_of(const lp__job *job) {
    return job->kind == LP_JOB_KERNEL ? job->launch.kernel : NULL;
}

/* ---- Parents that are not this manager's ---- */

/* The gate's cleanup and the submitter each turn one key. The ACQ_REL shows the second one what the
 * first has written: `gate_failed`, or `task`. */
static void turn_key(lp__job *job) {
    if (lp__fetch_sub(&job->keys, 1, LP_ACQ_REL) > 1)
        return;
    if (!job->task) { /* it was refused, and the manager may be gone */
        lp__job_free(job);
        return;
    }
    lp_cuda *cuda = job->cuda;
    pthread_mutex_lock(&cuda->lock);
    job->doomed |= job->gate_failed;
    lp__job_admit(job);
    pthread_mutex_unlock(&cuda->lock);
}

static void pass_gate(void *arg, int status) {
    lp__job *job = arg;
    job->gate_failed = status != 0;
    turn_key(job);
}

/* Fills `parents` from the front. Its back is lent to the other unfinished parents, and their
 * number is returned. */
static size_t sort_parents(lp__job *job, const lp_cuda_task_options *options, lp_task ***others) {
    size_t other_count = 0;
    *others = (lp_task **)(job->parents + options->after_count);
    for (size_t i = 0; i < options->after_count; i++) {
        lp_task *parent = options->after[i];
        if (lp_task_state(parent) == LP_STATE_FINISHED) {
            int status = 0;
            (void)lp__wait_quietly(parent, &status);
            job->doomed |= status != 0;
            continue;
        }
        lp__job *theirs = lp__owner_data(parent, &job_tag);
        if (theirs && theirs->cuda == job->cuda) {
            lp_retain(parent);
            job->parents[job->parent_count++] = theirs;
        } else {
            *--*others = parent;
            other_count++;
        }
    }
    return other_count;
}

static int submit_gate(lp__job *job, const lp_cuda_task_options *options, lp_task **gate) {
    lp_task **others;
    size_t count = sort_parents(job, options, &others);
    if (count == 0)
        return 0;
    lp__store(&job->keys, 2, LP_RELAXED);
    /* Its work takes no time, and a GPU may be idle until it is done. */
    lp_task_options gate_options = {
        .after = others, .after_count = count, .cleanup = pass_gate, .priority = LP_PRIORITY_HIGH};
    int status = lp_submit(job->cuda->pool, NULL, job, &gate_options, gate);
    job->gated = status == 0;
    return status;
}

/* ---- Submitting ---- */

static void watch(lp__job *job) {
    lp_cuda *cuda = job->cuda;
    pthread_mutex_lock(&cuda->lock);
    lp__circle_append(&cuda->watched, &job->watch);
    cuda->unretired += job->gated; /* it passes no inbox */
    pthread_cond_broadcast(&cuda->changed);
    pthread_mutex_unlock(&cuda->lock);
}

/* A cleanup may free GPU memory, so lp_cuda_destroy has to wait for it. */
static void run_cleanup(void *arg, int status) {
    lp__job *job = arg;
    job->cleanup(job->cleanup_arg, status);
    pthread_mutex_lock(&job->cuda->lock);
    lp__circle_remove(&job->watch);
    pthread_mutex_unlock(&job->cuda->lock);
}

/* Releases the job to lp__gpu_take_inbox; SEQ_CST is for lp__cuda_wake. */
static void push_to_inbox(lp__gpu *gpu, lp__job *job) {
    lp__job *newest = lp__load(&gpu->inbox, LP_RELAXED);
    do
        job->next = newest;
    while (!lp__cas(&gpu->inbox, &newest, job, LP_SEQ_CST, LP_RELAXED));
    lp__cuda_wake(&gpu->feeder_asleep);
}

/* It passes no inbox, since the device that it has for now may be stuck in a call. */
static void begin_plan(lp__job *job) {
    lp_cuda *cuda = job->cuda;
    pthread_mutex_lock(&cuda->lock);
    lp__plan_begin(job);
    if (!job->gated) {
        cuda->unretired++;
        lp__job_admit(job);
    }
    pthread_mutex_unlock(&cuda->lock);
}

static int submit_task(lp__job *job, const lp_cuda_task_options *options, lp_task *gate) {
    static const char *const kinds[] = {"GPU callback", "GPU kernel", "GPU upload", "GPU download",
                                        "GPU copy"};
    lp_task_options task_options = {.after = options->after,
                                    .after_count = options->after_count,
                                    .cleanup = job->cleanup ? run_cleanup : NULL,
                                    .group = options->group,
                                    .name = options->name,
                                    .priority = options->priority};
    /* As a parent, the gate is among the work that a wait for this task helps with. */
    lp__ownership ownership = {.tag = &job_tag,
                               .data = job,
                               .drop = lp__job_free,
                               .ordered_after = gate,
                               .what = kinds[job->kind],
                               .subject = kernel_of(job) ? lp__kernel_name(kernel_of(job)) : NULL};
    return lp__submit_owned(job->cuda->pool, NULL, job, &task_options, &ownership, &job->task);
}

int lp__job_submit(lp__job *job, const lp_cuda_task_options *options, lp_task **out) {
    lp_task *gate = NULL;
    int status = submit_gate(job, options, &gate);
    if (status == 0)
        status = submit_task(job, options, gate);
    if (gate)
        lp_release(gate);
    if (status) {
        release_parents(job);
        lp__kernel_release(kernel_of(job), 1);
        if (job->gated)
            turn_key(job);
        else
            lp__job_free(job);
        return lp__cuda_pass(status);
    }
    if (out) {
        lp_retain(job->task);
        *out = job->task;
    }
    if (job->gated || job->cleanup)
        watch(job);
    bool gated = job->gated, planned = job->plan != NULL;
    if (planned)
        begin_plan(job);
    if (gated)
        turn_key(job);
    else if (!planned)
        push_to_inbox(job->gpu, job);
    return 0;
}

/* ---- Finishing ---- */

static void complete(const lp__job *job) {
    const lp_cuda *cuda = job->cuda;
    const lp__cuda_error *error = job->error;
    if (job->by_fault)
        (void)lp__complete_reported(job->task, LP_ERR_GPU, (int)cuda->fault_code, cuda->fault_text);
    else
        (void)lp__complete_owned(job->task, job->status, error ? (int)error->code : 0,
                                 error ? error->text : NULL);
}

/* In runs, since submitters write the same counter. */
static void release_kernels(const lp__jobs *jobs) {
    size_t run = 1;
    for (const lp__job *job = jobs->first; job; job = job->next, run++) {
        if (job->next && kernel_of(job->next) == kernel_of(job))
            continue;
        lp__kernel_release(kernel_of(job), run);
        run = 0;
    }
}

void lp__jobs_finish(lp_cuda *cuda, lp__jobs *retired) {
    if (!retired->first)
        return;
    pthread_mutex_unlock(&cuda->lock);
    release_kernels(retired);
    for (lp__job *job; (job = lp__jobs_take(retired));) {
        if (job->serves) {
            lp__job_free(job);
            continue;
        }
        lp__transfer_end(job);
        release_parents(job);
        complete(job);
        if (job->error)
            lp__free(job->error);
        lp_release(job->task);
    }
    pthread_mutex_lock(&cuda->lock);
}

void lp__job_describe(const lp__job *job, char *text, size_t size) {
    static const char *const kinds[] = {"stream callback", "kernel ", "upload", "download", "copy"};
    const char *kernel = job->kind == LP_JOB_KERNEL ? lp__kernel_name(job->launch.kernel) : "";
    if (job->name)
        (void)snprintf(text, size, "%s%s of task \"%s\"", kinds[job->kind], kernel, job->name);
    else
        (void)snprintf(text, size, "%s%s", kinds[job->kind], kernel);
}
