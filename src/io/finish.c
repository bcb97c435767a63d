/* The end of a write: its cleanup, telling of its failure, and lp_io_flush. */
#include "base/log.h"
#include "io/write.h"
#include "pool/layer.h"

#include <stdio.h>
#include <string.h>

/* ---- Pins ---- */

/* It drops the lock meanwhile if the pin was the last. */
static void unpin(lp__write *write) {
    if (--write->pins)
        return;
    lp__list_remove(&lp__io.all, &write->in_all);
    lp__io_unlock();
    lp__write_free(write);
    lp__io_lock();
}

static lp__write *pin(lp__list_link *link, uint64_t horizon) {
    lp__write *write = lp__write_in_all(link);
    if (!write || write->number > horizon)
        return NULL;
    write->pins++;
    return write;
}

void lp__writes_visit(uint64_t horizon, void (*visit)(lp__write *, void *), void *arg) {
    for (lp__write *write = pin(lp__io.all.first, horizon), *next; write; write = next) {
        visit(write, arg);
        next = pin(write->in_all.next, horizon);
        unpin(write);
    }
}

/* ---- Failures ---- */

void lp__write_describe(const lp__write *write, int status, char *message) {
    if (write->error.code)
        (void)snprintf(message, LP_WRITE_MESSAGE_SIZE, "cannot %s %.8000s: %s", write->error.step,
                       write->path, strerror(write->error.code));
    else
        (void)snprintf(message, LP_WRITE_MESSAGE_SIZE, "did not write %.8000s: status %d (%s)",
                       write->path, status, lp_strerror(status));
}

void lp__write_log_failure(lp__write *write, int status) {
    if (!status || status == LP_ERR_CANCELLED || write->failure_logged)
        return;
    char message[LP_WRITE_MESSAGE_SIZE];
    lp__write_describe(write, status, message);
    lp__io_unlock();
    lp__log("%s", message);
    lp__io_lock();
    write->failure_logged = true;
}

/* A detached failure is logged at once, since no flush may ever come. One that is not kept has no
 * handle left, so the scheduler logs it. During exit, nobody is likely to look at a handle. */
void lp__write_finish(void *arg, int status) {
    lp__write *write = arg;
    lp__io_lock();
    if (status && write->detached && lp__io.kept < LP_MAX_FLUSH_FAILURES) {
        write->kept = true;
        write->pins++;
        lp__io.kept++;
    }
    if (write->kept || lp__io.exit_horizon)
        lp__write_log_failure(write, status);
    lp__io_unlock();

    lp__output_free(&write->copy, false); /* if the write was skipped */
    if (write->cleanup)
        write->cleanup(write->cleanup_arg ? write->cleanup_arg : write->arg, status);
    LP_PAUSE("io.cleaned");

    lp__io_lock();
    unpin(write);
    lp__io_unlock();
}

/* ---- Flushing ---- */

typedef struct flush {
    lp_flush_fn *report;
    void *arg;
    int first_failure;
    bool left_out;
} flush;

/* The failure counts as observed from here on, so the scheduler does not log it again. */
static void report_failure(const lp__write *write, flush *f) {
    int status = lp_wait(write->task);
    if (!f->first_failure)
        f->first_failure = status;
    lp_failure failure;
    if (f->report && lp_task_failure(write->task, &failure) == 0)
        f->report(f->arg, write->path, &failure);
}

static void flush_one(lp__write *write, void *arg) {
    flush *f = arg;
    int status;
    lp__io_unlock();
    bool finished = lp__wait_quietly(write->task, &status) == 0;
    lp__io_lock();
    f->left_out |= !finished;
    if (!finished || !write->kept)
        return;
    write->kept = false;
    write->pins--; /* the visit has another */
    lp__io.kept--;
    lp__io_unlock();
    report_failure(write, f);
    lp__io_lock();
}

int lp_io_flush(lp_flush_fn *report, void *arg) {
    int error = lp__io_prepare();
    if (error)
        return error;
    flush f = {.report = report, .arg = arg};
    lp__io_lock();
    lp__writes_visit(lp__io.submitted, flush_one, &f);
    lp__io_unlock();
    return f.first_failure ? f.first_failure : f.left_out ? LP_ERR_DEADLOCK : 0;
}
