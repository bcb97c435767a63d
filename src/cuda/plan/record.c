#include "cuda/plan/record.h"

#include "base/alloc.h"
#include "base/container.h"
#include "cuda/driver/context.h"
#include "cuda/memory/blocks.h"
#include "cuda/memory/buffer.h"
#include "cuda/plan/batch.h"
#include "cuda/plan/plan.h"
#include "cuda/plan/start.h"
#include "cuda/stream/copy.h"
#include "cuda/stream/finish.h"
#include "pool/layer.h"

#include <limits.h>
#include <string.h>

/* ---- What points into the plan's values ---- */

static int past_the_values(const char *what) {
    return LP_INVALID("%s runs past the end of the plan's values", what);
}

static int find_kernel_values(lp__gpu_step *step, lp_plan *plan, const lp_cuda_arg *args) {
    lp__launch *launch = &step->job->launch;
    for (unsigned i = 0; i < launch->count; i++) {
        size_t left = args[i].size ? lp__plan_values_at(plan, args[i].value) : 0;
        if (left == 0)
            continue;
        if (left < args[i].size)
            return past_the_values("an argument of the kernel");
        launch->values[i] = (void *)args[i].value;
        if (left > step->values_size) {
            step->values = args[i].value;
            step->values_size = left;
        }
    }
    return 0;
}

/* Nothing tells what a callback reads of the values, so one that gets them is never captured. */
static int find_callback_values(lp__gpu_step *step, const lp_cuda_task_options *options,
                                void *arg) {
    lp__job *job = step->job;
    size_t left = lp__plan_values_at(options->plan, arg);
    if (left && left < options->arg_size)
        return past_the_values("`arg`");
    step->is_node = !job->callback.enqueue || (options->capturable && !left);
    if (left) {
        job->callback.arg = arg;
        job->cleanup_arg = options->cleanup_arg ? options->cleanup_arg : arg;
    } else if (options->arg_size) {
        step->arg_size = options->arg_size;
        step->original = memcpy(&step->buffers[lp__step_claim_count(step)], arg, options->arg_size);
    }
    return 0;
}

static void pin_source(lp__gpu_step *step, size_t size) {
    lp__job *job = step->job;
    uint64_t pinned;
    step->is_node = lp__blocks_alloc(job->gpu, LP_BLOCK_HOST, size, &pinned) == 0;
    if (!step->is_node)
        return;
    step->source = job->transfer.host;
    step->source_size = size;
    job->transfer.host = (char *)(uintptr_t)pinned;
    job->route = LP_ROUTE_DIRECT;
}

static void find_applications_pinning(lp__job *job) {
    lp__gpu_guard guard;
    if (lp__gpu_enter(job->gpu, &guard) == 0 &&
        lp__transfer_pinned_in(job) == lp__load(&job->gpu->context, LP_RELAXED))
        job->route = LP_ROUTE_DIRECT;
    lp__gpu_leave(&guard);
}

/* A download into the values stays out of batches, so that the steps after it see what it brought.
 */
static int find_transfer_values(lp__gpu_step *step, lp_plan *plan) {
    lp__job *job = step->job;
    const lp__transfer *transfer = &job->transfer;
    size_t size = (transfer->size / transfer->width - 1) * transfer->host_pitch + transfer->width;
    size_t left = lp__plan_values_at(plan, transfer->host);
    if (left && left < size)
        return past_the_values("the copy");
    if (!left && job->route == LP_ROUTE_UNPINNED)
        find_applications_pinning(job);
    step->is_node = !left && job->route == LP_ROUTE_DIRECT;
    if (left && job->kind == LP_JOB_UPLOAD)
        pin_source(step, size);
    return 0;
}

/* A run replaces the values without the buffer's knowing, so its copies would go stale. */
static int check_buffers(const lp__gpu_step *step, lp_plan *plan) {
    for (unsigned i = 0; i < lp__step_claim_count(step); i++) {
        const lp_cuda_buffer *buffer = step->job->needs->claims[i].buffer;
        if (lp__plan_values_at(plan, buffer->host))
            return LP_INVALID("buffer \"%s\" lies in the plan's values; record an upload of them",
                              buffer->name);
    }
    return 0;
}

static int find_values(lp__gpu_step *step, const lp_cuda_task_options *options, const void *given) {
    switch (step->job->kind) {
    case LP_JOB_KERNEL:
        return find_kernel_values(step, options->plan, given);
    case LP_JOB_CALLBACK:
        return find_callback_values(step, options, (void *)given);
    case LP_JOB_UPLOAD:
    case LP_JOB_DOWNLOAD:
        return find_transfer_values(step, options->plan);
    default:
        return 0;
    }
}

/* ---- What the plan calls ---- */

static void clean_up(void *arg, int status) {
    const lp__gpu_step *step = arg;
    const lp__job *job = step->job;
    if (job->cleanup)
        job->cleanup(job->cleanup_arg, status);
    if (step->arg_size)
        memcpy(job->callback.arg, step->original, step->arg_size);
}

/* `cuda` is NULL if the manager has freed what the step held. */
static void free_step(lp__gpu_step *step, lp_cuda *cuda) {
    if (cuda && step->source)
        (void)lp_cuda_free_host(cuda, step->job->transfer.host);
    if (cuda)
        lp__job_abandon(step->job);
    lp__job_free(step->job);
    lp__free(step);
}

static void drop_step(void *arg) {
    lp__gpu_step *step = arg;
    lp_cuda *cuda = lp__gpu_plan_enter(step->recording);
    free_step(step, cuda);
    if (cuda)
        lp__gpu_plan_leave(cuda);
}

static const lp__step_type lone_type = {.submit = lp__step_submit, .drop = drop_step};
static const lp__step_type batched_type = {.submit = lp__batch_submit,
                                           .drop = drop_step,
                                           .build = lp__batch_build,
                                           .drop_batch = lp__batch_free};

/* Steps for any device share a batch only if the same devices can run them. Their key is the set of
 * those, made odd so that it is no device's address. */
static const void *key_of(lp__gpu_step *step) {
    const lp__job *job = step->job;
    if (job->needs && job->needs->on_host)
        return NULL;
    if (!job->needs || !job->needs->offers)
        return step->is_node || job->kind == LP_JOB_CALLBACK ? job->gpu : NULL;
    if (step->recording->gpu_count >= sizeof(uintptr_t) * CHAR_BIT)
        return NULL;
    uintptr_t devices = 0;
    for (size_t i = 0; i < step->recording->gpu_count; i++)
        devices |= (uintptr_t)job->needs->offers[i].eligible << i;
    step->roams = (devices & (devices - 1)) != 0;
    return step->roams ? (const void *)(devices << 1 | 1) : job->gpu;
}

/* ---- Recording ---- */

typedef struct request {
    lp__gpu_step *step;
    lp_task_options options;
    const char *refusal; /* the plan's reason, or NULL */
} request;

/* The plan owns the step once this has succeeded. */
static int append(request *self, lp_task **out) {
    const void *key = key_of(self->step);
    const lp__step_kind kind = {.type = key ? &batched_type : &lone_type,
                                .data = self->step,
                                .key = key,
                                .only_in_chains = self->step->roams,
                                .refusal = &self->refusal};
    return lp__plan_record(NULL, &kind, self->step, &self->options, out);
}

/* With the order lock. */
static int hold_buffers(lp__gpu_step *step, lp__access *accesses, size_t *count) {
    for (unsigned i = 0; i < lp__step_claim_count(step); i++) {
        const lp__claim *claim = &step->job->needs->claims[i];
        if (!(step->buffers[i] = lp__gpu_plan_buffer(step->recording, claim->buffer)))
            return LP_ERR_MEMORY;
        if (claim->buffer->ordered)
            accesses[(*count)++] = (lp__access){&step->buffers[i]->history,
                                                claim->reads && !claim->recovers, claim->writes};
    }
    return 0;
}

/* With the order lock. */
static void note_uses(const lp__access *accesses, size_t count) {
    for (size_t i = 0; i < count; i++) {
        lp__plan_buffer *held = LP_CONTAINER(accesses[i].history, lp__plan_buffer, history);
        held->reads |= !held->used && accesses[i].reads;
        held->writes |= accesses[i].writes;
        held->used = true;
    }
}

/* Buffers may each name the same parent, and a chain is known by its steps having only one. */
static void drop_repeats(lp_task_options *options) {
    lp_task *const *only = NULL;
    for (lp_task *const *at = options->after; at < options->after + options->after_count; at++) {
        if (*at && only && *at != *only)
            return;
        only = *at ? at : only;
    }
    options->after = only;
    options->after_count = only != NULL;
}

/* Every edge that an ordered buffer adds is an ordinary one, since only those lie inside batches.
 */
static int append_with_buffers(request *self, lp_task **out) {
    lp_cuda *cuda = self->step->job->cuda;
    size_t size = lp__step_claim_count(self->step) * sizeof(lp__access), count = 0;
    lp__access *accesses = lp__scratch_new(size);
    if (!accesses)
        return LP_ERR_MEMORY;
    lp__sequence sequence = {
        .is_step = true, .after = self->options.after, .after_count = self->options.after_count};
    lp_task *detached = NULL, **handle = out ? out : &detached;
    pthread_mutex_lock(&cuda->order_lock);
    int status = hold_buffers(self->step, accesses, &count);
    if (status == 0)
        status = lp__sequence_begin(&sequence, accesses, count);
    self->options.after = sequence.after;
    self->options.after_count = sequence.after_count;
    if (status == 0)
        drop_repeats(&self->options);
    if (status == 0 && (status = append(self, handle)) == 0) {
        lp__sequence_commit(&sequence, *handle);
        note_uses(accesses, count);
    }
    pthread_mutex_unlock(&cuda->order_lock);
    lp__sequence_end(&sequence);
    lp_release(detached);
    lp__scratch_free(accesses, size);
    return status;
}

/* Misuse is found before the plan is tied to the manager or a buffer, so it changes nothing. */
static int check_and_append(request *self, lp_task **out) {
    lp__gpu_step *step = self->step;
    const lp__job *job = step->job;
    if ((self->refusal = lp__plan_fault_in(&self->options)))
        return LP_ERR_INVALID;
    int status = lp__gpu_plan_of(job->cuda, self->options.plan, &step->recording);
    if (status == 0 && job->needs && job->needs->ordered)
        status = lp__gpu_plan_order_runs(step->recording);
    if (status)
        return status;
    return lp__cuda_pass(lp__step_claim_count(step) ? append_with_buffers(self, out)
                                                    : append(self, out));
}

static int record(lp__gpu_step *step, const lp_cuda_task_options *options, lp_task **out) {
    request self = {.step = step,
                    .options = {.after = options->after,
                                .after_count = options->after_count,
                                .cleanup = options->cleanup || step->arg_size ? clean_up : NULL,
                                .group = options->group,
                                .name = options->name,
                                .priority = options->priority,
                                .timed = options->timed != 0,
                                .plan = options->plan}};
    int status = check_and_append(&self, out);
    if (!self.refusal)
        return status;
    lp__plan_refuse(status, &self.options, self.refusal);
    return lp__cuda_fail(status, 0, "%s", self.refusal);
}

/* One allocation: the step, its buffers, and the original of its `arg`. */
int lp__job_record(lp__job *job, const lp_cuda_task_options *options, const void *given,
                   lp_task **out) {
    size_t buffers = job->needs ? job->needs->claim_count : 0;
    lp__gpu_step *step =
        lp__alloc(sizeof *step + buffers * sizeof(lp__plan_buffer *) + options->arg_size);
    if (!step) {
        lp__job_abandon(job);
        lp__job_free(job);
        return lp__cuda_pass(LP_ERR_MEMORY);
    }
    *step = (lp__gpu_step){.job = job, .is_node = true};
    int status = check_buffers(step, options->plan);
    if (status == 0)
        status = find_values(step, options, given);
    if (status == 0)
        status = record(step, options, out);
    if (status)
        free_step(step, job->cuda);
    return status;
}
