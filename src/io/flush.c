#include "io/flush.h"

#include "base/alloc.h"
#include "base/os/priority.h"
#include "io/process.h"
#include "io/write.h"
#include "pool/layer.h"

#include <string.h>

/* A step's write is never detached, so the report of its run names the file. */
static void tell_run(lp__write *write) {
    lp__write *run = write->run;
    if (!(write->error.code || write->encoder_failed) || *run->path)
        return;
    size_t size = strlen(write->path) + 1;
    char *copy = lp__alloc(size);
    if (!copy)
        return;
    run->path = run->target.keys[LP_KEY_SPELLING] = memcpy(copy, write->path, size);
    run->error = write->error;
}

/* A detached failure is logged at once, since no flush may ever come. One that is not kept has no
 * handle left, so the scheduler logs it. During exit, nobody is likely to look at a handle. */
void lp__write_finish(void *arg, int status) {
    lp__write *write = arg;
    lp__priority_report(); /* for the I/O threads */
    lp__io_lock();
    write->is_over = true;
    if (write->run)
        tell_run(write);
    if (status && write->detached && lp__writes.kept < LP_MAX_FLUSH_FAILURES) {
        write->kept = true;
        write->references++;
        lp__writes.kept++;
    }
    if (write->kept || lp__writes.exit_has_begun)
        lp__write_log_failure(write, status);
    lp__io_unlock();

    lp__bytes_free(&write->copy, false); /* if the write was skipped */
    if (write->cleanup)
        write->cleanup(write->cleanup_arg ? write->cleanup_arg : write->arg, status);
    LP_PAUSE("io.cleaned");

    lp__io_lock();
    lp__write_release(write);
    lp__io_unlock();
}

typedef struct flush {
    lp_flush_fn *report;
    void *arg;
    int first_failure;
    bool left_out;
} flush;

static void flush_one(lp__write *write, void *arg) {
    flush *f = arg;
    int status;
    if (!write->task) /* a run whose submission has not returned */
        return;
    lp__io_unlock();
    bool finished = lp__wait_quietly(write->task, &status) == 0;
    lp__io_lock();
    f->left_out |= !finished;
    if (!finished || !write->kept)
        return;
    write->kept = false;
    write->references--; /* lp__writes_visit holds another */
    lp__writes.kept--;
    lp__io_unlock();
    status = lp_wait(write->task); /* observes the failure, so the scheduler does not log it too */
    if (!f->first_failure)
        f->first_failure = status;
    lp_failure failure;
    if (f->report && lp_task_failure(write->task, &failure) == 0)
        f->report(f->arg, write->path, &failure);
    lp__io_lock();
}

int lp_io_flush(lp_flush_fn *report, void *arg) {
    int error = lp__io_init();
    if (error)
        return error;
    flush f = {.report = report, .arg = arg};
    lp__io_lock();
    lp__writes_visit(lp__writes.submitted, flush_one, &f);
    lp__io_unlock();
    return f.first_failure ? f.first_failure : f.left_out ? LP_ERR_DEADLOCK : 0;
}
