#include "cuda/placement/needs.h"

#include "base/alloc.h"
#include "cuda/manager.h"
#include "cuda/memory/buffer.h"
#include "pool/layer.h"

#include <string.h>

lp__claim *lp__needs_claim(const lp__needs *needs, const void *buffer) {
    for (unsigned i = 0; needs && i < needs->claim_count; i++)
        if (needs->claims[i].buffer == buffer)
            return &needs->claims[i];
    return NULL;
}

static int check_uses(const lp_cuda *cuda, const lp_cuda_task_options *options, bool on_host) {
    if (options->use_count > LP_CUDA_MAX_USES)
        return LP_PAST_LIMIT("use_count is past LP_CUDA_MAX_USES");
    if (options->use_count && !options->uses)
        return LP_INVALID("`uses` is NULL, but use_count is not 0");
    for (size_t i = 0; i < options->use_count; i++) {
        const lp_cuda_use *use = &options->uses[i];
        if (!use->buffer || use->buffer->cuda != cuda)
            return LP_INVALID("uses[%zu] has no buffer of this manager", i);
        if (use->access < LP_CUDA_READ || use->access > LP_CUDA_RECOVER)
            return LP_INVALID("uses[%zu] has no valid `access`", i);
        if (on_host && !use->buffer->host)
            return LP_INVALID("buffer \"%s\" has no host memory", use->buffer->name);
    }
    return 0;
}

/* A buffer that is listed twice gets one claim, for both uses. */
static void add_claim(lp__needs *needs, const lp_cuda_use *use) {
    lp__claim *claim = lp__needs_claim(needs, use->buffer);
    if (!claim)
        claim = &needs->claims[needs->claim_count++];
    claim->buffer = use->buffer;
    claim->reads |= use->access != LP_CUDA_WRITE;
    claim->writes |= use->access != LP_CUDA_READ;
    claim->recovers |= use->access == LP_CUDA_RECOVER;
    needs->ordered |= use->buffer->ordered;
}

/* One allocation: the needs, its claims, its offers. */
lp__needs *lp__needs_allocate(size_t claims, size_t offers) {
    size_t size = sizeof(lp__needs) + claims * sizeof(lp__claim) + offers * sizeof(lp__candidate);
    lp__needs *needs = lp__scratch_new(size);
    if (!needs)
        return NULL;
    memset(needs, 0, size);
    needs->size = size;
    needs->claims = (lp__claim *)(needs + 1);
    needs->offers = offers ? (lp__candidate *)(needs->claims + claims) : NULL;
    return needs;
}

lp__needs *lp__needs_copy(const lp__needs *recorded) {
    lp__needs *needs = lp__scratch_new(recorded->size);
    if (!needs)
        return NULL;
    memcpy(needs, recorded, recorded->size);
    needs->claims = (lp__claim *)(needs + 1);
    if (needs->offers)
        needs->offers =
            (lp__candidate *)((char *)needs + ((char *)recorded->offers - (const char *)recorded));
    needs->ordered = false;
    needs->sequence = NULL;
    return needs;
}

static int new_needs(const lp_cuda_task_options *options, size_t offers, lp__needs **out) {
    lp__needs *needs = lp__needs_allocate(options->use_count, offers);
    if (!needs)
        return lp__cuda_pass(LP_ERR_MEMORY);
    for (size_t i = 0; i < options->use_count; i++)
        add_claim(needs, &options->uses[i]);
    *out = needs;
    return 0;
}

typedef struct demands {
    const lp_cuda_task_options *options;
    lp__fit_fn *fits;
    void *work;
} demands;

static int check_fit(const lp__gpu *gpu, const demands *job) {
    const lp_cuda_task_options *options = job->options;
    if (options->min_capability < 0)
        return LP_INVALID("min_capability is negative");
    if (options->min_capability > gpu->info.capability)
        return LP_PAST_LIMIT("min_capability is %d, and GPU %d has %d", options->min_capability,
                             gpu->index, gpu->info.capability);
    if (options->min_memory > gpu->info.memory)
        return LP_PAST_LIMIT("min_memory is %zu, and GPU %d has %zu bytes", options->min_memory,
                             gpu->index, gpu->info.memory);
    return job->fits ? job->fits(gpu, job->work) : 0;
}

/* Devices may each fall short in another way, so every one gives its reason. */
static int refuse_everywhere(const lp_cuda *cuda, const demands *job) {
    (void)LP_PAST_LIMIT("no GPU can run the task");
    const char *separator = ": ";
    for (int i = 0; i < cuda->gpu_count; i++) {
        if (cuda->gpus[i].info.prohibited)
            continue;
        lp__cuda_error *so_far = lp__cuda_copy_error();
        if (!so_far)
            break;
        (void)check_fit(&cuda->gpus[i], job);
        (void)LP_PAST_LIMIT("%s%s%s", so_far->text, separator, lp_cuda_error(NULL));
        lp__free(so_far);
        separator = "; ";
    }
    return LP_ERR_LIMIT;
}

static int find_eligible(lp_cuda *cuda, const demands *job, lp__needs *needs, lp__gpu **any) {
    *any = NULL;
    for (int i = 0; i < cuda->gpu_count; i++) {
        int status = cuda->gpus[i].info.prohibited ? LP_ERR_LIMIT : check_fit(&cuda->gpus[i], job);
        if (status == LP_ERR_LIMIT)
            continue;
        if (status == 0)
            status = lp__cuda_use(cuda, i, any);
        if (status)
            return status;
        needs->offers[i].eligible = true;
    }
    return *any ? 0 : refuse_everywhere(cuda, job);
}

static LP_RARE int needs_for_any(lp_cuda *cuda, const demands *job, lp__gpu **gpu,
                                 lp__needs **out) {
    int status = lp__cuda_check(cuda);
    if (status == 0)
        lp__cuda_join_all(cuda);
    if (status == 0)
        status = check_uses(cuda, job->options, false);
    if (status == 0)
        status = new_needs(job->options, (size_t)cuda->gpu_count, out);
    if (status)
        return status;
    status = find_eligible(cuda, job, *out, gpu);
    if (status) {
        lp__needs_free(*out);
        *out = NULL;
    }
    return status;
}

int lp__needs_create(lp_cuda *cuda, int device, const lp_cuda_task_options *options,
                     lp__fit_fn *fits, void *work, lp__gpu **gpu, lp__needs **out) {
    demands job = {options, fits, work};
    *out = NULL;
    if (device == LP_CUDA_ANY)
        return needs_for_any(cuda, &job, gpu, out);
    int status = lp__cuda_use(cuda, device, gpu);
    if (status == 0)
        status = check_fit(*gpu, &job);
    if (status || options->use_count == 0)
        return status;
    lp__gpu_join(*gpu);
    status = check_uses(cuda, options, false);
    return status ? status : new_needs(options, 0, out);
}

/* A device that has its threads already, if there is any. */
static int device_for_host_job(const lp_cuda *cuda) {
    int device = 0;
    for (int i = cuda->gpu_count - 1; i >= 0; i--) {
        if (lp__load(&cuda->gpus[i].started, LP_RELAXED))
            return i;
        device = cuda->gpus[i].info.prohibited ? device : i;
    }
    return device;
}

int lp__needs_create_on_host(lp_cuda *cuda, const lp_cuda_task_options *options, lp__gpu **gpu,
                             lp__needs **out) {
    if (options->min_memory || options->min_capability)
        return LP_INVALID("min_memory and min_capability are for a GPU");
    int status = lp__cuda_check(cuda);
    if (status == 0)
        status = check_uses(cuda, options, true);
    if (status == 0)
        status = lp__cuda_use(cuda, device_for_host_job(cuda), gpu);
    if (status == 0)
        status = new_needs(options, 0, out);
    if (status)
        return status;
    (*out)->on_host = true;
    lp__gpu_join(*gpu);
    return 0;
}
