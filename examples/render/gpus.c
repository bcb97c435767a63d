/* A frame is cut into bands of rows, which the GPUs get in turn:
 *
 *     kernel -> download  \
 *     kernel -> download  -->  a barrier, which the frame's encoder follows
 *     ...                 /
 */
#include "gpus.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* A band has at most MAX_PATHS paths, or one row, so that a display's watchdog lets it finish. */
enum { BLOCK_WIDTH = 16, BLOCK_HEIGHT = 4, MAX_PATHS = 1 << 22 };

/* kernel.cu, compiled. A build without the CUDA toolkit lacks both. */
extern const char kernel_fatbin[] __attribute__((weak));
extern const uint64_t kernel_fatbin_size __attribute__((weak));

/* ---- Setting up. Each step gives NULL, or why it failed. ---- */

static const char *reason(int status) {
    return status == 0 ? NULL : lp_cuda_error(NULL);
}

static const char *await_upload(lp_task *upload) {
    static char text[256]; /* outlasts the handle */
    lp_failure failure;
    bool failed = lp_wait(upload) != 0 && lp_task_failure(upload, &failure) == 0;
    if (failed)
        snprintf(text, sizeof text, "%s", failure.message);
    lp_release(upload);
    return failed ? text : NULL;
}

/* Gives the copy's address. Does nothing if `*why` is set already. */
static void *upload(lp_cuda *cuda, int device, const void *from, size_t size, const char **why) {
    lp_cuda_ptr to = 0;
    lp_task *task = NULL;
    if (!*why)
        *why = reason(lp_cuda_alloc(cuda, device, size, &to));
    if (!*why)
        *why = reason(lp_cuda_upload(cuda, device, to, from, size, NULL, &task));
    if (!*why)
        *why = await_upload(task);
    return (void *)(uintptr_t)to;
}

static const char *enlist(gpu_team *team, int device, const scene *world) {
    lp_cuda *cuda = team->cuda;
    gpu member = {.device = device, .view = world->view};
    scene_view *view = &member.view;
    const char *why = reason(lp_cuda_module_load(team->module, device));
    view->nodes = upload(cuda, device, view->nodes, world->node_count * sizeof(bvh_node), &why);
    view->triangles =
        upload(cuda, device, view->triangles, world->triangle_count * sizeof(triangle), &why);
    view->materials =
        upload(cuda, device, view->materials, world->material_count * sizeof(material), &why);
    if (!why)
        why = reason(lp_cuda_alloc(cuda, device, IN_FLIGHT * team->picture_size, &member.pictures));
    if (!why)
        team->members[team->count++] = member;
    return why;
}

static const char *enlist_all(gpu_team *team, const scene *world) {
    int devices = lp_cuda_devices(team->cuda);
    team->members = calloc((size_t)devices, sizeof *team->members);
    if (!team->members)
        return lp_strerror(LP_ERR_MEMORY);
    for (int device = 0; device < devices; device++) {
        lp_cuda_info info = {.name = "unknown"};
        lp_cuda_device_info(team->cuda, device, &info);
        const char *why = enlist(team, device, world);
        if (why)
            printf("Leaving out GPU %d (%s): %s\n", device, info.name, why);
        else
            printf("Tracing on GPU %d (%s)\n", device, info.name);
    }
    return team->count ? NULL : "no GPU can be used";
}

static const char *set_up(gpu_team *team, const scene *world) {
    if (!kernel_fatbin)
        return "this program was built without the CUDA toolkit";
    const char *why = reason(lp_cuda_create(team->pool, NULL, &team->cuda));
    if (!why)
        why = reason(lp_cuda_module_create(team->cuda, kernel_fatbin, kernel_fatbin_size, NULL,
                                           &team->module));
    if (!why)
        why = reason(lp_cuda_module_kernel(team->module, "trace_rows", &team->kernel));
    if (!why)
        why = enlist_all(team, world);
    if (!why)
        why = reason(lp_cuda_pin(team->cuda, team->members[0].device, team->pictures,
                                 IN_FLIGHT * team->picture_size));
    return why;
}

gpu_team *gpus_open(lp_pool *pool, const scene *world, uint8_t *pictures, size_t picture_size) {
    gpu_team *team = malloc(sizeof *team);
    if (team)
        *team = (gpu_team){.pool = pool, .pictures = pictures, .picture_size = picture_size};
    const char *why = team ? set_up(team, world) : lp_strerror(LP_ERR_MEMORY);
    if (!why)
        return team;
    printf("Tracing on the CPU: %s\n", why);
    gpus_close(team);
    return NULL;
}

void gpus_summarize(const gpu_team *team) {
    for (const gpu *member = team->members; member < team->members + team->count; member++)
        printf("GPU %d traced %" PRIu64 " rows\n", member->device, member->rows);
}

void gpus_close(gpu_team *team) {
    if (!team)
        return;
    lp_cuda_destroy(team->cuda);
    free(team->members);
    free(team);
}

/* ---- Tracing ---- */

static uint32_t parts(uint32_t total, uint32_t each) {
    return (total + each - 1) / each;
}

static uint32_t band_height(const gpu_team *team, shot camera) {
    uint32_t even = camera.height / team->count, most = MAX_PATHS / camera.width / camera.samples;
    uint32_t rows = even < most ? even : most;
    return rows ? rows : 1;
}

typedef struct band {
    shot camera;
    uint32_t top, bottom;
    size_t picture; /* its offset among the pictures */
    lp_group *group;
} band;

static int trace_band(gpu_team *team, band b, lp_task **out) {
    gpu *member = &team->members[team->turn++ % team->count];
    member->rows += b.bottom - b.top;
    lp_cuda_ptr image = member->pictures + b.picture;
    lp_cuda_arg args[] = {LP_CUDA_ARG(member->view), LP_CUDA_ARG(b.camera), LP_CUDA_ARG(b.top),
                          LP_CUDA_ARG(b.bottom), LP_CUDA_ARG(image)};
    lp_cuda_launch_config config = {
        .kernel = team->kernel,
        .grid = {parts(b.camera.width, BLOCK_WIDTH), parts(b.bottom - b.top, BLOCK_HEIGHT)},
        .block = {BLOCK_WIDTH, BLOCK_HEIGHT},
        .args = args,
        .arg_count = sizeof args / sizeof *args};
    lp_task *kernel;
    int status =
        lp_cuda_launch(team->cuda, member->device, &config,
                       &(lp_cuda_task_options){.group = b.group, .name = "trace"}, &kernel);
    if (status != 0)
        return status;

    size_t row = (size_t)b.camera.width * 3, offset = b.picture + b.top * row;
    lp_cuda_task_options then = {
        .after = &kernel, .after_count = 1, .group = b.group, .name = "download"};
    status = lp_cuda_download(team->cuda, member->device, team->pictures + offset,
                              member->pictures + offset, (b.bottom - b.top) * row, &then, out);
    lp_release(kernel);
    return status;
}

int gpus_trace(gpu_team *team, unsigned slot, shot camera, lp_group *group, lp_task **out) {
    uint32_t rows = band_height(team, camera), count = parts(camera.height, rows);
    lp_task **downloads = calloc(count, sizeof *downloads);
    if (!downloads)
        return LP_ERR_MEMORY;
    band b = {.camera = camera, .picture = slot * team->picture_size, .group = group};
    int status = 0;
    for (uint32_t i = 0; i < count && status == 0; i++) {
        b.top = i * rows;
        b.bottom = i + 1 < count ? b.top + rows : camera.height;
        status = trace_band(team, b, &downloads[i]);
    }
    lp_task_options all = {.after = downloads, .after_count = count, .group = group};
    if (status == 0)
        status = lp_submit(team->pool, NULL, NULL, &all, out);
    for (uint32_t i = 0; i < count; i++)
        lp_release(downloads[i]);
    free(downloads);
    return status;
}
