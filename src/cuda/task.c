#include "cuda/task.h"

#include "cuda/placement/provide.h"
#include "cuda/stream/direct.h"
#include "cuda/stream/dispatch.h"
#include "cuda/stream/finish.h"
#include "cuda/stream/ready.h"
#include "cuda/stream/ties.h"
#include "cuda/stream/visit.h"
#include "pool/layer.h"

static const char job_tag;

lp__job *lp__job_of(lp_task *task) {
    return lp__owner_data(task, &job_tag);
}

/* The barrier's cleanup and the submitter each hold a reference, and the last one admits the job.
 * The ACQ_REL shows it what the first has written: `barrier_failed`, or `task`. */
static void drop_barrier_ref(lp__job *job) {
    if (lp__fetch_sub(&job->barrier_refs, 1, LP_ACQ_REL) > 1)
        return;
    if (!job->task) { /* it was refused, and the manager may be gone */
        lp__job_free(job);
        return;
    }
    lp__gpu *visited = lp__visit_manager(job); /* it is not admitted yet, so this succeeds */
    lp__gpu *gpu = lp__job_lock(job);
    job->will_fail |= job->barrier_failed;
    bool direct = lp__direct_begin(job);
    lp__job_admit(job);
    if (direct)
        lp__direct_end(gpu);
    else
        lp__gpu_unlock(gpu);
    lp__leave_manager(visited);
}

static void end_barrier(void *arg, int status) {
    lp__job *job = arg;
    job->barrier_failed = status != 0;
    drop_barrier_ref(job);
}

static size_t order_only(const lp__job *job) {
    return job->needs ? job->needs->order_only : 0;
}

/* Fills `parents` from the front. Its back is lent to the other unfinished parents, which go before
 * `*others`, and their number is returned. */
static inline size_t sort_parents(lp__job *job, lp_task *const *after, size_t count, bool may_fail,
                                  lp_task ***others) {
    size_t other_count = 0;
    for (size_t i = 0; i < count; i++) {
        lp_task *parent = after[i];
        if (lp_task_state(parent) == LP_STATE_FINISHED) {
            int status = 0;
            (void)lp__wait_quietly(parent, &status);
            job->will_fail |= may_fail && status != 0;
            continue;
        }
        lp__job *theirs = lp__job_of(parent);
        if (theirs && theirs->cuda == job->cuda) {
            lp__job_tie(job, theirs);
            lp_retain(parent);
            job->parents[job->parent_count++] = theirs;
        } else {
            *--*others = parent;
            other_count++;
        }
    }
    return other_count;
}

/* Those that only order come first in `parents`, and in `*others` too, where `*first` counts them.
 */
static LP_RARE size_t sort_both_kinds(lp__job *job, const lp_cuda_task_options *options,
                                      lp_task ***others, size_t *first) {
    size_t split = order_only(job);
    size_t count = *first = sort_parents(job, options->after, split, false, others);
    job->needs->order_only_parents = job->parent_count;
    count += sort_parents(job, options->after + split, options->after_count - split, true, others);
    for (size_t i = 0; i < count / 2; i++) {
        lp_task *swapped = (*others)[i];
        (*others)[i] = (*others)[count - 1 - i];
        (*others)[count - 1 - i] = swapped;
    }
    return count;
}

static int submit_barrier(lp__job *job, const lp_cuda_task_options *options, lp_task **barrier) {
    lp_task **others = (lp_task **)(job->parents + options->after_count);
    size_t first = 0;
    size_t count = order_only(job)
                       ? sort_both_kinds(job, options, &others, &first)
                       : sort_parents(job, options->after, options->after_count, true, &others);
    if (count == 0)
        return 0;
    lp__store(&job->barrier_refs, 2, LP_RELAXED);
    /* High priority, since a barrier takes no time and a GPU may be idle until it is done. */
    lp_task_options barrier_options = {.after = others,
                                       .after_count = count,
                                       .cleanup = end_barrier,
                                       .group = &lp__no_scope,
                                       .priority = LP_PRIORITY_HIGH,
                                       .order_only = first};
    int status = lp_submit(job->cuda->pool, NULL, job, &barrier_options, barrier);
    job->has_barrier = status == 0;
    return status;
}

static void watch(lp__job *job) {
    lp__gpu *gpu = lp__job_lock(job);
    lp__domain *domain = lp__gpu_domain(gpu);
    lp__list_append(&domain->watched, &job->watch);
    domain->unretired += job->has_barrier; /* such a job skips the injector */
    pthread_cond_broadcast(&job->cuda->changed);
    lp__gpu_unlock(gpu);
}

void lp__job_clean_up(void *arg, int status) {
    lp__job *job = arg;
    if (job->cleanup)
        job->cleanup(job->cleanup_arg, status);
    lp__gpu *gpu = lp__job_lock(job);
    lp__list_remove(&lp__gpu_domain(gpu)->watched, &job->watch);
    lp__gpu_unlock(gpu);
}

static void send(lp__job *job) {
    lp__gpu *gpu = job->gpu;
    if (lp__direct_submit(job))
        return;
    lp__stack_push(&gpu->injector, &job->injector_link);
    lp__cuda_wake(&gpu->submit_asleep);
}

/* A job with needs skips the injector, since its provisional device may be stuck in a call. */
static void begin_needs(lp__job *job) {
    lp_cuda *cuda = job->cuda;
    pthread_mutex_lock(&cuda->shared.lock);
    lp__needs_begin(job);
    lp__gpu *gpu = job->gpu;
    bool direct = !job->has_barrier && lp__direct_begin(job);
    if (!job->has_barrier) {
        cuda->shared.unretired++;
        lp__job_admit(job);
    }
    if (direct)
        lp__direct_end(gpu);
    else
        pthread_mutex_unlock(&cuda->shared.lock);
}

static int submit_task(lp__job *job, const lp_cuda_task_options *options, lp_task *barrier) {
    static const char *const kinds[] = {"GPU callback", "GPU kernel", "GPU upload", "GPU download",
                                        "GPU copy",     "GPU memset", "GPU import", "GPU batch"};
    lp_task_options task_options = {.after = options->after,
                                    .after_count = options->after_count,
                                    .cleanup = job->cleanup ? lp__job_clean_up : NULL,
                                    .group = options->group,
                                    .name = options->name,
                                    .priority = options->priority,
                                    .timed = job->timed,
                                    .order_only = order_only(job)};
    /* As a parent, the barrier is among the work that a wait for this task helps with. */
    lp__ownership ownership = {.tag = &job_tag,
                               .data = job,
                               .drop = lp__job_free,
                               .poll = job->cuda->background_only ? NULL : lp__direct_poll,
                               .ordered_after = barrier,
                               .what = kinds[job->kind],
                               .subject = job->kind == LP_JOB_KERNEL ? job->launch.name : NULL};
    return lp__submit_owned(job->cuda->pool, NULL, job, &task_options, &ownership, &job->task);
}

int lp__job_check_parents(const lp_cuda_task_options *options) {
    for (size_t i = 0; i < options->after_count; i++)
        if (lp__task_is_step(options->after[i]))
            return LP_INVALID(
                "after[%zu] is a recorded step, which is a parent only within its plan", i);
    return 0;
}

static LP_RARE int explain_refusal(int status, const lp_cuda_task_options *options) {
    bool is_explained = status == LP_ERR_INVALID && lp__job_check_parents(options) != 0;
    return is_explained ? status : lp__cuda_pass(status);
}

int lp__job_submit(lp__job *job, const lp_cuda_task_options *options, lp_task **out) {
    lp_task *barrier = NULL;
    int status = submit_barrier(job, options, &barrier);
    if (status == 0)
        status = submit_task(job, options, barrier);
    if (barrier)
        lp_release(barrier);
    if (status) {
        lp__job_abandon(job);
        if (job->has_barrier)
            drop_barrier_ref(job);
        else
            lp__job_free(job);
        return explain_refusal(status, options);
    }
    if (out) {
        lp_retain(job->task);
        *out = job->task;
    }
    if (job->has_barrier || job->cleanup)
        watch(job);
    bool has_barrier = job->has_barrier, has_needs = job->needs != NULL;
    bool is_import = job->kind == LP_JOB_IMPORT;
    lp__gpu *gpu = job->gpu;
    if (has_needs)
        begin_needs(job);
    if (has_barrier) {
        drop_barrier_ref(job);
    } else if (is_import) {
        lp__gpu_lock(gpu);
        lp__import_begin(job);
        lp__gpu_unlock(gpu);
    } else if (!has_needs) {
        send(job);
    }
    return 0;
}

int lp_cuda_task_time(lp_task *task, uint64_t *ns) {
    if (!ns)
        return LP_INVALID("`ns` is NULL");
    const lp__job *job = lp__job_of(task);
    if (!job || !job->timed || lp_task_state(task) != LP_STATE_FINISHED)
        return lp__cuda_fail(LP_ERR_STATE, 0, "it is no `timed` GPU task, or has not finished");
    if (!job->has_time || job->timers_unread || job->time_lost)
        return lp__cuda_fail(LP_ERR_STATE, 0, "the task did not run, or the driver gave no time");
    *ns = job->gpu_ns;
    return 0;
}
