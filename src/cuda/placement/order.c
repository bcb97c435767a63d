#include "cuda/placement/order.h"

#include "cuda/memory/buffer.h"
#include "cuda/stream/finish.h"
#include "cuda/task.h"
#include "pool/layer.h"

static size_t list_accesses(const lp__needs *needs, lp__access *accesses) {
    size_t count = 0;
    for (const lp__claim *claim = needs->claims; claim < needs->claims + needs->claim_count;
         claim++)
        if (claim->buffer->ordered)
            accesses[count++] = (lp__access){&claim->buffer->history,
                                             claim->reads && !claim->recovers, claim->writes};
    return count;
}

static int refuse(lp__job *job, int status) {
    lp__job_abandon(job);
    lp__job_free(job);
    return status;
}

/* The job was made before its parents were known, so one with room for them takes its place. */
static int make_room_for_parents(lp__job **job, const lp_cuda_task_options *options) {
    lp__job *old = *job, *larger;
    int status = lp__job_create(old->gpu, old->kind, options, NULL, &larger);
    if (status)
        return status;
    if (old->kind == LP_JOB_KERNEL)
        larger->launch = old->launch;
    else
        larger->callback = old->callback;
    larger->cleanup_arg = old->cleanup_arg;
    larger->needs = old->needs;
    larger->needs->payload_owner = old;
    *job = larger;
    return 0;
}

/* lp_cuda_destroy takes the lock too, in case it has seen the task finish before we have left. */
static int submit_in_sequence(lp__job *job, lp_cuda_task_options options, lp__access *accesses,
                              lp__job_submit_fn *submit, lp_task **out) {
    lp_cuda *cuda = job->cuda;
    lp__sequence sequence = {.after = options.after, .after_count = options.after_count};
    pthread_mutex_lock(&cuda->order_lock);
    int status = lp__sequence_begin(&sequence, accesses, list_accesses(job->needs, accesses));
    bool has_more = sequence.after_count > options.after_count;
    options.after = sequence.after;
    options.after_count = sequence.after_count;
    job->needs->order_only = (unsigned)sequence.order_only;
    job->needs->sequence = &sequence; /* lp__needs_begin commits it, before the task can run */
    if (status == 0 && has_more && !job->needs->on_host)
        status = make_room_for_parents(&job, &options);
    status = status ? refuse(job, lp__cuda_pass(status)) : submit(job, &options, out);
    pthread_mutex_unlock(&cuda->order_lock);
    lp__sequence_end(&sequence);
    return status;
}

/* Whatever may log comes before the lock: a refusal of the parents, and starting the pool. */
int lp__order_submit(lp__job *job, const lp_cuda_task_options *options, lp__job_submit_fn *submit,
                     lp_task **out) {
    lp_pool *pool = job->cuda->pool;
    int status = lp__job_check_parents(options);
    if (status == 0)
        status = lp__cuda_pass(lp__pool_from_scope(&pool, options->group));
    if (status == 0)
        status = lp__cuda_pass(lp__admit_from_outside(&pool));
    if (status)
        return refuse(job, status);
    size_t size = job->needs->claim_count * sizeof(lp__access);
    lp__access *accesses = lp__scratch_new(size);
    status = accesses ? submit_in_sequence(job, *options, accesses, submit, out)
                      : refuse(job, lp__cuda_pass(LP_ERR_MEMORY));
    if (accesses)
        lp__scratch_free(accesses, size);
    lp__finished_outside(pool);
    return status;
}
