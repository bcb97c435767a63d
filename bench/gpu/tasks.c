/* The workloads as libpool's tasks. */
#include "bench.h"

typedef enum action { KERNEL, UPLOAD, DOWNLOAD } action;

typedef struct step {
    action action;
    lp_cuda_ptr words;
    uint32_t count;
    uint32_t *host;
} step;

/* Submits a step after `parent` or into `group`, either of which may be NULL. */
typedef int submit_fn(const rig *r, step s, lp_task *parent, lp_group *group, lp_task **out);

static int submit_to_gpu(const rig *r, step s, lp_task *parent, lp_group *group, lp_task **out) {
    lp_cuda_task_options options = {
        .after = &parent, .after_count = parent != NULL, .group = group};
    size_t bytes = s.count * sizeof(uint32_t);
    if (s.action == UPLOAD)
        return lp_cuda_upload(r->cuda, r->device, s.words, s.host, bytes, &options, out);
    if (s.action == DOWNLOAD)
        return lp_cuda_download(r->cuda, r->device, s.host, s.words, bytes, &options, out);
    uint32_t one = 1, block = s.count < BLOCK ? s.count : BLOCK;
    lp_cuda_arg args[] = {LP_CUDA_ARG(s.words), LP_CUDA_ARG(s.words), LP_CUDA_ARG(s.count),
                          LP_CUDA_ARG(one), LP_CUDA_ARG(one)};
    lp_cuda_launch_config config = {.kernel = r->kernel,
                                    .grid = {s.count / block},
                                    .block = {block},
                                    .args = args,
                                    .arg_count = sizeof args / sizeof *args};
    return lp_cuda_launch(r->cuda, r->device, &config, &options, out);
}

static int do_nothing(void *arg) {
    (void)arg;
    return 0;
}

static int submit_to_cpu(const rig *r, step s, lp_task *parent, lp_group *group, lp_task **out) {
    lp_task_options options = {
        .after = &parent, .after_count = parent != NULL, .arg_size = sizeof s, .group = group};
    return lp_submit(r->pool, do_nothing, &s, &options, out);
}

static void extend(const rig *r, submit_fn *submit, lp_task **last, step s) {
    lp_task *parent = *last;
    MUST(submit(r, s, parent, NULL, last));
    lp_release(parent);
}

static void finish(lp_task *last) {
    MUST(lp_wait(last));
    lp_release(last);
}

static void chain(const rig *r, submit_fn *submit) {
    lp_task *last = NULL;
    for (uint32_t i = 0; i < r->kernels; i++)
        extend(r, submit, &last, (step){KERNEL, r->slices, SLICE, NULL});
    finish(last);
}

static void independent(const rig *r, submit_fn *submit) {
    lp_group *all;
    MUST(lp_group_create(&all));
    for (uint32_t i = 0; i < r->kernels; i++)
        MUST(submit(r, (step){KERNEL, slice_at(r, i), SLICE, NULL}, NULL, all, NULL));
    MUST(lp_group_wait(all));
    lp_group_release(all);
}

static void pipeline(const rig *r, submit_fn *submit) {
    lp_task *lasts[STREAMS] = {0};
    uint32_t words = r->frame_words;
    for (size_t frame = 0; frame < r->frames; frame++) {
        lp_task **last = &lasts[frame % STREAMS];
        lp_cuda_ptr buffer = r->buffers + frame % STREAMS * frame_bytes(r);
        extend(r, submit, last, (step){UPLOAD, buffer, words, r->in + frame * words});
        extend(r, submit, last, (step){KERNEL, buffer, words, NULL});
        extend(r, submit, last, (step){DOWNLOAD, buffer, words, r->out + frame * words});
    }
    for (int i = 0; i < STREAMS; i++)
        finish(lasts[i]);
}

static void (*const graphs[WORKLOADS])(const rig *, submit_fn *) = {chain, independent, pipeline};

void run_on_libpool(const rig *r, workload which) {
    graphs[which](r, submit_to_gpu);
}

void run_cpu_tasks(const rig *r, workload which) {
    graphs[which](r, submit_to_cpu);
}

void spin_on_libpool(const rig *r, rhythm how, uint64_t ns, uint32_t count) {
    lp_cuda_arg arg = LP_CUDA_ARG(ns);
    lp_cuda_launch_config config = {
        .kernel = r->spin, .grid = {1}, .block = {1}, .args = &arg, .arg_count = 1};
    lp_group *group = NULL;
    if (how == GROUPED)
        MUST(lp_group_create(&group));
    lp_task *last = NULL;
    for (uint32_t i = 0; i < count; i++) {
        if (how == THROUGH_CPU)
            extend(r, submit_to_cpu, &last, (step){0});
        lp_task *parent = last;
        lp_cuda_task_options options = {.after = &parent, .after_count = 1, .group = group};
        MUST(lp_cuda_launch(r->cuda, r->device, &config, &options, &last));
        lp_release(parent);
        if (how == CONSUMED)
            extend(r, submit_to_cpu, &last, (step){0});
        if (how == WAITING || how == CONSUMED)
            MUST(lp_wait(last));
    }
    if (how == UNATTENDED)
        MUST(lp_wait_timeout(last, UINT64_MAX, NULL));
    if (group)
        MUST(lp_group_wait(group));
    lp_group_release(group);
    finish(last);
}
