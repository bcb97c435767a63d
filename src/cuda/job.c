#include "cuda/job.h"

#include "base/alloc.h"
#include "pool/layer.h"

#include <stdio.h>
#include <string.h>

void lp__needs_free(lp__needs *needs) {
    if (!needs)
        return;
    if (needs->conflict)
        lp__free(needs->conflict);
    if (needs->payload_owner)
        lp__scratch_free(needs->payload_owner, needs->payload_owner->size);
    lp__scratch_free(needs, needs->size);
}

void lp__job_free(void *job) {
    lp__needs_free(((lp__job *)job)->needs);
    lp__scratch_free(job, ((lp__job *)job)->size);
}

static int check_options(const lp_cuda_task_options *options, size_t *name_size) {
    if (options->after_count > LP_MAX_PARENTS)
        return LP_PAST_LIMIT("after_count is past LP_MAX_PARENTS");
    if (options->after_count && !options->after)
        return LP_INVALID("`after` is NULL, but after_count is not 0");
    *name_size = options->name ? strnlen(options->name, LP_MAX_NAME + 1) + 1 : 0;
    if (*name_size > LP_MAX_NAME + 1)
        return LP_PAST_LIMIT("the task's name is longer than LP_MAX_NAME");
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
    job->first_device = gpu->index;
    job->cleanup = options->cleanup;
    job->cleanup_arg = options->cleanup_arg;
    job->kind = (uint8_t)kind;
    job->size = size;
    job->urgent = options->priority == LP_PRIORITY_HIGH;
    job->timed = options->timed != 0;
    char *bytes = (char *)job + offset;
    if (payload)
        payload->bytes = bytes;
    if (name_size)
        job->name = memcpy(bytes + payload_size, options->name, name_size);
    *out = job;
    return 0;
}

void lp__job_fail(lp__job *job, int status, lp__cuda_error *error) {
    if (job->will_fail) {
        lp__free(error);
        return;
    }
    job->will_fail = true;
    job->status = status;
    job->error = error;
    job->by_fault = lp__cuda_error_is_fault(error);
}

void lp__job_fail_by_fault(lp__job *job) {
    if (job->will_fail)
        return;
    lp__job_fail(job, LP_ERR_GPU, NULL);
    job->by_fault = true;
}

lp__jobs *lp__job_queue(const lp__job *job) {
    if (job->will_fail || (job->needs && job->needs->on_host))
        return &job->gpu->immediate;
    return job->urgent ? &job->gpu->urgent : &job->gpu->ready;
}

void lp__job_make_ready(lp__job *job) {
    lp__jobs_append(lp__job_queue(job), job);
    lp__gpu_wake_submitter(job->gpu);
}

void lp__job_describe(const lp__job *job, char *text, size_t size) {
    static const char *const kinds[] = {
        "stream callback", "kernel ", "upload", "download", "copy", "memset", "imported work"};
    const char *kernel = job->kind == LP_JOB_KERNEL ? job->launch.name : "";
    if (job->kind == LP_JOB_BATCH) {
        (void)snprintf(text, size, "batch of %zu steps from \"%s\"", job->batch.count, job->name);
        return;
    }
    const char *kind = job->needs && job->needs->on_host ? "host callback" : kinds[job->kind];
    if (job->name)
        (void)snprintf(text, size, "%s%s of task \"%s\"", kind, kernel, job->name);
    else
        (void)snprintf(text, size, "%s%s", kind, kernel);
}
