#include "io/step.h"

#include "base/alloc.h"
#include "base/log.h"
#include "base/text.h"
#include "io/flush.h"
#include "pool/layer.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* All fixed. */
typedef struct write_step {
    lp__write_request request; /* what no run changes of it */
    size_t path_room;          /* if the path is in the plan's values, the bytes left there */
    lp__folder folder;         /* the working directory when it was recorded, if it may matter */
    char copies[];             /* of the path and the bytes, unless those are in the values */
} write_step;

/* ---- Runs ----
 *
 * A run of a plan that has writes stands in the list of writes from its submission to its end. So a
 * flush waits for it, exit knows of it, and its writes have its place in the order. */

static void *begin_run(bool is_detached) {
    lp__write *run = lp__alloc(sizeof *run);
    if (!run)
        return NULL;
    *run = (lp__write){.path = "",
                       .detached = is_detached,
                       .draft.file = -1,
                       .stage = LP_WRITE_RUN,
                       .references = 2, /* for the next two calls */
                       .stream = -1};
    lp__io_lock();
    run->number = ++lp__writes.submitted;
    lp__list_append(&lp__writes.all, &run->in_all);
    lp__io_unlock();
    return run;
}

static void note_submitted(void *record, lp_task *task) {
    lp__write *run = record;
    lp_retain(task);
    lp__io_lock();
    run->task = task;
    if (!task)
        run->references--; /* it will not end */
    lp__write_release(run);
    lp__io_unlock();
}

static const lp__run_watcher watcher = {begin_run, note_submitted, lp__write_finish};

/* ---- One step in one run ---- */

static int refuse_path(int status, int code, const char *path, size_t length, const char *reason) {
    char given[256], shown[256], message[512];
    (void)snprintf(given, sizeof given, "%.*s", (int)length, path);
    (void)snprintf(message, sizeof message, "cannot write \"%s\": %s",
                   lp__printable(shown, sizeof shown, given), reason);
    return lp_fail(status, code, message);
}

/* The path is copied first, so that nothing later can read past the values. */
static int read_path(const write_step *step, char path[LP_MAX_PATH + 1]) {
    const char *given = step->request.path;
    size_t length = strnlen(given, step->path_room);
    if (length == step->path_room)
        return refuse_path(LP_ERR_INVALID, 0, given, length,
                           "the path does not end within the plan's values");
    if (length > LP_MAX_PATH)
        return refuse_path(LP_ERR_LIMIT, 0, given, length, "the path is too long");
    *(char *)mempcpy(path, given, length) = '\0';
    if (lp__path_check(path))
        return refuse_path(LP_ERR_INVALID, 0, path, length, "the path names no file");
    if (*path != '/' && !step->folder.anchor)
        return refuse_path(LP_ERR_IO, step->folder.error, path, length,
                           "the working directory was unknown when the step was recorded");
    return 0;
}

static int submit_step(void *data, const lp__step_start *start, lp_task **out) {
    const write_step *step = data;
    lp__write_request request = step->request;
    char path[LP_MAX_PATH + 1];
    int error = step->path_room ? read_path(step, path) : 0;
    if (error)
        return error;
    request.path = step->path_room ? path : request.path;
    request.pool = start->pool;
    request.arg = start->arg;
    request.options.group = start->group;
    request.options.name = start->name;
    request.options.priority = start->priority;
    request.run = start->watched;
    error = lp__write_submit(request, out);
    return error ? refuse_path(error, 0, request.path, LP_MAX_PATH, lp_strerror(error)) : 0;
}

static void drop_step(void *data) {
    write_step *step = data;
    lp__folder_free(&step->folder);
    lp__free(step);
}

/* ---- Recording ---- */

/* Bytes that are copied now stay as they are, so each run writes them as a buffer. */
static write_step *step_new(const lp__write_request *given) {
    size_t path_room = lp__plan_values_at(given->options.plan, given->path);
    size_t path_size = path_room ? 0 : strlen(given->path) + 1;
    bool copies_bytes =
        given->source == LP_WRITE_COPY && !lp__plan_values_at(given->options.plan, given->bytes);
    write_step *step = lp__alloc(sizeof *step + path_size + (copies_bytes ? given->size : 0));
    if (!step)
        return NULL;
    *step = (write_step){.request = *given, .path_room = path_room};
    lp__write_request *request = &step->request;
    request->options = (lp_write_options){.durable = given->options.durable,
                                          .make_folders = given->options.make_folders};
    request->folder = &step->folder;
    if (path_size)
        request->path = memcpy(step->copies, given->path, path_size);
    if (copies_bytes && given->size) {
        request->source = LP_WRITE_BUFFER;
        request->bytes = memcpy(step->copies + path_size, given->bytes, given->size);
    }
    return step;
}

/* A path in the values may never be relative, so for that one an unknown folder is no error yet. */
static int keep_folder(write_step *step) {
    if (!step->path_room && *step->request.path == '/')
        return 0;
    int error = lp__folder_read(&step->folder);
    return error == LP_ERR_IO && step->path_room ? 0 : error;
}

int lp__write_record(const lp__write_request *request, lp_task **out) {
    static const lp__step_type type = {.submit = submit_step, .drop = drop_step};
    const lp_write_options *given = &request->options;
    size_t room = lp__plan_values_at(given->plan, request->bytes);
    if (room && room < request->size) {
        lp__log("a write is refused: its bytes run past the end of the plan's values");
        return LP_ERR_INVALID;
    }
    write_step *step = step_new(request);
    if (!step)
        return LP_ERR_MEMORY;
    const lp__step_kind kind = {
        .type = &type, .data = step, .cleanup_arg = given->cleanup_arg, .watcher = &watcher};
    const lp_task_options options = {.after = given->after,
                                     .after_count = given->after_count,
                                     .arg_size = given->arg_size,
                                     .cleanup = given->cleanup,
                                     .group = given->group,
                                     .name = given->name,
                                     .priority = given->priority,
                                     .plan = given->plan};
    int error = keep_folder(step);
    if (!error)
        error = lp__plan_record(request->pool, &kind, request->arg, &options, out);
    if (error) {
        int code = errno;
        drop_step(step);
        errno = code;
    }
    return error;
}
