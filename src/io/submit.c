#include "io/submit.h"

#include "base/alloc.h"
#include "io/budget.h"
#include "io/flush.h"
#include "io/order.h"
#include "io/prepare.h"
#include "io/process.h"
#include "io/writer.h"
#include "pool/layer.h"

#include <string.h>

typedef lp__write_request request;

static int copy_arg(lp__write *write, size_t size) {
    if (!size)
        return 0;
    write->arg_copy = lp__alloc(size);
    if (!write->arg_copy)
        return LP_ERR_MEMORY;
    write->arg = memcpy(write->arg_copy, write->arg, size);
    return 0;
}

/* Keeps the parents of given bytes, unless there is nothing left to wait for. */
static int keep_parents(lp__write *write, lp_task *const *parents, size_t count) {
    if (lp__all_succeeded(parents, count))
        return 0;
    write->parents = lp__alloc(count * sizeof *parents);
    if (!write->parents)
        return LP_ERR_MEMORY;
    for (; write->parent_count < count; write->parent_count++) {
        write->parents[write->parent_count] = parents[write->parent_count];
        lp_retain(parents[write->parent_count]);
    }
    return 0;
}

/* The copy is made only after the budget has room for it. */
static int take_bytes(lp__write *write, const request *r) {
    lp__io_lock();
    int error = lp__budget_admit(write, r->options.no_block != 0);
    lp__io_unlock();
    if (!error && r->source == LP_WRITE_COPY) {
        write->buffer = (lp__file_segment){0};
        error = lp__bytes_add(&write->copy, 0, r->bytes, r->size, 0) ? 0 : LP_ERR_MEMORY;
    }
    return error ? error : keep_parents(write, r->options.after, r->options.after_count);
}

/* It has high priority because its only work, the cleanup, gives memory back. */
static int submit_task(lp__write *write, const request *r, lp_task *prepare) {
    lp_task_options options = {.after = &prepare,
                               .after_count = prepare ? 1 : 0,
                               .cleanup = lp__write_finish,
                               .group = r->options.group,
                               .name = r->options.name,
                               .priority = LP_PRIORITY_HIGH};
    const lp__write *earlier = lp__order_earlier(write);
    lp__ownership ownership = {.tag = &lp__write_tag,
                               .data = write,
                               .drop = lp__free,
                               .ordered_after = earlier ? earlier->task : NULL,
                               .what = "write",
                               .subject = write->path};
    return lp__submit_owned(r->pool, NULL, write, &options, &ownership, &write->task);
}

/* Under the lock, so that the tasks and the chain agree on the order. */
static int enter(lp__write *write, const request *r, lp_task **prepare, lp_task **out) {
    write->rank = write->run ? write->run->number : lp__writes.submitted + 1;
    int error = lp__writer_require_thread();
    if (!error && (write->encode || write->parents))
        error = lp__prepare_submit(r->pool, write, &r->options, prepare);
    if (!error)
        error = submit_task(write, r, *prepare);
    if (error)
        return error;
    write->detached = !out;
    if (out)
        lp_retain(*out = write->task);
    lp__write_enter(write);
    if (!*prepare)
        lp__write_ready(write);
    return 0;
}

/* The pool counts the write first, so that a destroy waits while the budget holds it back. Counting
 * may log, and the log may write: so it comes before the lock and before any charge. */
static int submit_write(lp__write *write, request *r, lp_task **out) {
    int error = lp__admit_from_outside(&r->pool);
    bool in_pool = !error;
    if (!error)
        error = copy_arg(write, r->options.arg_size);
    if (!error && r->source != LP_WRITE_ENCODER)
        error = take_bytes(write, r);

    LP_PAUSE("io.admitted");
    lp_task *prepare = NULL;
    lp__io_lock();
    if (!error)
        error = enter(write, r, &prepare, out);
    if (error)
        lp__budget_lift(write);
    lp__budget_resume();
    bool missed_exit = !error && lp__writes.exit_has_passed;
    lp__io_unlock();

    /* If only the prepare task was accepted, it frees the write and runs nothing else. */
    if (error && prepare)
        lp_cancel(prepare);
    else if (error)
        lp__write_free(write);
    lp_release(prepare);
    if (in_pool)
        lp__finished_outside(r->pool);
    if (missed_exit)
        lp__io_finish_for_exit();
    return error;
}

static int try_request(request r, lp_task **out) {
    lp__path target;
    int error = lp__path_read(&target, r.path, r.folder);
    lp__write *write = error ? NULL : lp__alloc(sizeof *write);
    if (!write) {
        lp__path_free(&target);
        return error ? error : LP_ERR_MEMORY;
    }
    *write = (lp__write){.target = target,
                         .path = target.keys[LP_KEY_SPELLING],
                         .run = r.run,
                         .encode = r.encode,
                         .cleanup = r.options.cleanup,
                         .arg = r.arg,
                         .cleanup_arg = r.options.cleanup_arg,
                         .durable = r.options.durable != 0,
                         .make_folders = r.options.make_folders != 0,
                         .buffer = {.bytes = r.bytes, .size = r.size},
                         .draft.file = -1,
                         .stream = -1};
    if (!r.options.name)
        r.options.name = lp__path_end(write->path, LP_MAX_NAME);
    return submit_write(write, &r, out);
}

int lp__write_submit(request r, lp_task **out) {
    if (!r.pool)
        r.pool = lp__pool_of_group(r.options.group);
    int error = lp__pool_from_scope(&r.pool, r.options.group);
    if (!error)
        error = try_request(r, out);
    while (error == LP_ERR_CLOSED && !r.pool) /* the default pool comes back after a destroy */
        error = try_request(r, out);
    return error;
}
