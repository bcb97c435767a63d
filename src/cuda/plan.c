/* Making a plan from a submission's options, or refusing it. */
#include "cuda/plan.h"

#include "base/alloc.h"
#include "pool/layer.h"

#include <string.h>

/* ---- Claims ---- */

lp__claim *lp__plan_claim(const lp__plan *plan, const void *buffer) {
    for (unsigned i = 0; plan && i < plan->claim_count; i++)
        if (plan->claims[i].buffer == buffer)
            return &plan->claims[i];
    return NULL;
}

static int check_uses(const lp_cuda *cuda, const lp_cuda_task_options *options, bool on_host) {
    if (options->use_count > LP_CUDA_MAX_USES)
        return lp__cuda_fail(LP_ERR_LIMIT, 0, "use_count is past LP_CUDA_MAX_USES");
    if (options->use_count && !options->uses)
        return lp__cuda_fail(LP_ERR_INVALID, 0, "`uses` is NULL, but use_count is not 0");
    for (size_t i = 0; i < options->use_count; i++) {
        const lp_cuda_use *use = &options->uses[i];
        if (!use->buffer || use->buffer->cuda != cuda)
            return lp__cuda_fail(LP_ERR_INVALID, 0, "uses[%zu] has no buffer of this manager", i);
        if (use->access < LP_CUDA_READ || use->access > LP_CUDA_READ_WRITE)
            return lp__cuda_fail(LP_ERR_INVALID, 0, "uses[%zu] has no valid `access`", i);
        if (on_host && !use->buffer->host)
            return lp__cuda_fail(LP_ERR_INVALID, 0, "buffer \"%s\" has no host memory",
                                 use->buffer->name);
    }
    return 0;
}

/* A buffer that is listed twice gets one claim, for both uses. */
static void add_claim(lp__plan *plan, const lp_cuda_use *use) {
    lp__claim *claim = lp__plan_claim(plan, use->buffer);
    if (!claim)
        claim = &plan->claims[plan->claim_count++];
    claim->buffer = use->buffer;
    claim->reads |= use->access != LP_CUDA_WRITE;
    claim->writes |= use->access != LP_CUDA_READ;
}

/* One allocation: the plan, its claims, its offers. */
static int new_plan(const lp_cuda_task_options *options, size_t offers, lp__plan **out) {
    size_t size =
        sizeof(lp__plan) + options->use_count * sizeof(lp__claim) + offers * sizeof(lp__candidacy);
    lp__plan *plan = lp__scratch_new(size);
    if (!plan)
        return lp__cuda_pass(LP_ERR_MEMORY);
    memset(plan, 0, size);
    plan->size = size;
    plan->claims = (lp__claim *)(plan + 1);
    plan->offers = offers ? (lp__candidacy *)(plan->claims + options->use_count) : NULL;
    for (size_t i = 0; i < options->use_count; i++)
        add_claim(plan, &options->uses[i]);
    *out = plan;
    return 0;
}

void lp__plan_free(lp__plan *plan) {
    if (plan)
        lp__scratch_free(plan, plan->size);
}

/* ---- Devices ---- */

typedef struct demands {
    const lp_cuda_task_options *options;
    lp__fit_fn *fits;
    void *work;
} demands;

static int check_fit(const lp__gpu *gpu, const demands *job) {
    const lp_cuda_task_options *options = job->options;
    if (options->min_capability < 0)
        return lp__cuda_fail(LP_ERR_INVALID, 0, "min_capability is negative");
    if (options->min_capability > gpu->info.capability)
        return lp__cuda_fail(LP_ERR_LIMIT, 0, "min_capability is %d, and GPU %d has %d",
                             options->min_capability, gpu->index, gpu->info.capability);
    if (options->min_memory > gpu->info.memory)
        return lp__cuda_fail(LP_ERR_LIMIT, 0, "min_memory is %zu, and GPU %d has %zu bytes",
                             options->min_memory, gpu->index, gpu->info.memory);
    return job->fits ? job->fits(gpu, job->work) : 0;
}

/* Devices may each fall short in another way, so every one gives its reason. */
static int refuse_everywhere(const lp_cuda *cuda, const demands *job) {
    (void)lp__cuda_fail(LP_ERR_LIMIT, 0, "no GPU can run the task");
    const char *separator = ": ";
    for (int i = 0; i < cuda->gpu_count; i++) {
        if (cuda->gpus[i].info.prohibited)
            continue;
        lp__cuda_error *so_far = lp__cuda_copy_error();
        if (!so_far)
            break;
        (void)check_fit(&cuda->gpus[i], job);
        (void)lp__cuda_fail(LP_ERR_LIMIT, 0, "%s%s%s", so_far->text, separator,
                            lp_cuda_error(NULL));
        lp__free(so_far);
        separator = "; ";
    }
    return LP_ERR_LIMIT;
}

static int find_eligible(lp_cuda *cuda, const demands *job, lp__plan *plan, lp__gpu **any) {
    *any = NULL;
    for (int i = 0; i < cuda->gpu_count; i++) {
        int status = cuda->gpus[i].info.prohibited ? LP_ERR_LIMIT : check_fit(&cuda->gpus[i], job);
        if (status == LP_ERR_LIMIT)
            continue;
        if (status == 0)
            status = lp__cuda_use(cuda, i, any);
        if (status)
            return status;
        plan->offers[i].eligible = true;
    }
    return *any ? 0 : refuse_everywhere(cuda, job);
}

static int plan_for_any(lp_cuda *cuda, const demands *job, lp__gpu **gpu, lp__plan **out) {
    int status = lp__cuda_check(cuda);
    if (status == 0)
        status = check_uses(cuda, job->options, false);
    if (status == 0)
        status = new_plan(job->options, (size_t)cuda->gpu_count, out);
    if (status)
        return status;
    status = find_eligible(cuda, job, *out, gpu);
    if (status) {
        lp__plan_free(*out);
        *out = NULL;
    }
    return status;
}

int lp__plan_create(lp_cuda *cuda, int device, const lp_cuda_task_options *options,
                    lp__fit_fn *fits, void *work, lp__gpu **gpu, lp__plan **out) {
    demands job = {options, fits, work};
    *out = NULL;
    if (device == LP_CUDA_ANY)
        return plan_for_any(cuda, &job, gpu, out);
    int status = lp__cuda_use(cuda, device, gpu);
    if (status == 0)
        status = check_fit(*gpu, &job);
    if (status || options->use_count == 0)
        return status;
    status = check_uses(cuda, options, false);
    return status ? status : new_plan(options, 0, out);
}

/* One that has its threads already, if there is any. */
static int caretaker(const lp_cuda *cuda) {
    int device = 0;
    for (int i = cuda->gpu_count - 1; i >= 0; i--) {
        if (lp__load(&cuda->gpus[i].started, LP_RELAXED))
            return i;
        device = cuda->gpus[i].info.prohibited ? device : i;
    }
    return device;
}

int lp__plan_create_on_host(lp_cuda *cuda, const lp_cuda_task_options *options, lp__gpu **gpu,
                            lp__plan **out) {
    if (options->min_memory || options->min_capability)
        return lp__cuda_fail(LP_ERR_INVALID, 0, "min_memory and min_capability are for a GPU");
    int status = lp__cuda_check(cuda);
    if (status == 0)
        status = check_uses(cuda, options, true);
    if (status == 0)
        status = lp__cuda_use(cuda, caretaker(cuda), gpu);
    if (status == 0)
        status = new_plan(options, 0, out);
    if (status == 0)
        (*out)->on_host = true;
    return status;
}
