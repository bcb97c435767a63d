#include "io/process.h"

#include "base/log.h"
#include "base/os/processor.h"
#include "base/process.h"
#include "base/sized.h"
#include "io/budget.h"
#include "io/order.h"
#include "io/writer.h"
#include "pool/layer.h"

#include <pthread.h>
#include <stdlib.h>

#define DEFAULT_EXIT_TIMEOUT_NS (10 * LP_SECOND_NS)
#define LONGEST_DELAY_NS (50 * LP_MILLISECOND) /* past this, a poll counts as suspended */

const char lp__write_tag;

/* Whether the fork handlers are in place. Its store releases, and its loads acquire. */
static LP_ATOMIC(bool) installed;

int lp_io_configure_sized(const lp_io_options *options, size_t size) {
    lp_io_options given;
    int error = lp__read_sized(&given, sizeof given, options, size);
    if (!error)
        error = given.threads > LP_MAX_IO_THREADS ? LP_ERR_LIMIT : lp__io_init();
    if (error)
        return error;
    lp__io_lock();
    lp__io_options = given;
    lp__budget_resume();
    lp__writer_alert_if_queued();
    lp__io_unlock();
    return 0;
}

/* ---- Exit ----
 *
 * Nothing here needs a pool: its workers may be gone, or be inside tasks that never end. */

/* A parent that is a write counts once its file is in place, although its task still needs a thread
 * to finish. The exception is one whose cleanup might yet fill the child's buffer. */
static bool lets_child_go(lp_task *parent, const lp__write *child) {
    const lp__write *write = lp__owner_data(parent, &lp__write_tag);
    if (!write || lp_task_state(parent) == LP_STATE_FINISHED)
        return lp__all_succeeded(&parent, 1);
    return write->stage == LP_WRITE_ENDED && !write->status && !lp__cancel_requested(parent) &&
           !(write->cleanup && child->buffer.size);
}

static bool only_lacks_a_thread(const lp__write *write) {
    for (size_t i = 0; i < write->parent_count; i++)
        if (!lets_child_go(write->parents[i], write))
            return false;
    return write->parents != NULL;
}

/* Makes ready what only lacks a thread for its prepare task. Drops a write that has no bytes if it
 * holds up one that has; going backwards, that reaches a whole run of them. */
static void unblock_writes(uint64_t last) {
    for (lp__list_link *link = lp__writes.all.last; link; link = link->previous) {
        lp__write *write = LP_CONTAINER(link, lp__write, in_all);
        if (write->stage != LP_WRITE_WAITING || write->number > last)
            continue;
        if (only_lacks_a_thread(write)) {
            lp__write_ready(write);
        } else if (write->later && write->later->stage == LP_WRITE_READY) {
            write->overtaken = true;
            lp__write_end(write, LP_ERR_CANCELLED);
        }
    }
}

static bool is_awaited(const lp__write *write) {
    return write->stage == LP_WRITE_READY && !write->given_up;
}

/* 0 if no write is awaited. It changes when one of them moves or ends. */
static uint64_t progress_mark(uint64_t last) {
    uint64_t mark = 0;
    for (lp__list_link *link = lp__writes.all.first; link; link = link->next) {
        const lp__write *write = LP_CONTAINER(link, lp__write, in_all);
        if (write->number <= last && is_awaited(write))
            mark += write->number + write->steps;
    }
    return mark;
}

/* It polls, because tasks that are still running may make more writes ready at any time. The pause
 * grows with the writes to look through, so that the I/O threads get the lock. It adds up the
 * pauses, so that time for which the process was stopped does not count. */
static void wait_for_ready_writes(uint64_t last) {
    static lp__condition never;
    for (uint64_t mark = 0, still_ns = 0;;) {
        unblock_writes(last);
        uint64_t before = mark, timeout = lp__io_options.exit_timeout_ns;
        mark = progress_mark(last);
        still_ns = mark == before ? still_ns : 0;
        if (!mark || still_ns >= (timeout ? timeout : DEFAULT_EXIT_TIMEOUT_NS))
            return;
        uint64_t start = lp__now_ns(), pause = LP_MILLISECOND + 200 * lp__writes.all.length;
        lp__condition_wait(&never, start + pause);
        uint64_t took = lp__now_ns() - start;
        still_ns += took < pause + LONGEST_DELAY_NS ? took : pause;
    }
}

static void log_if_left(lp__write *write, void *unused) {
    (void)unused;
    if (write->stage == LP_WRITE_ENDED && !write->overtaken) {
        lp__write_log_failure(write, write->status);
        return;
    }
    bool stalled = is_awaited(write), is_run = write->stage == LP_WRITE_RUN;
    write->given_up |= stalled;
    if (write->left_logged || (is_run && write->is_over))
        return;
    write->left_logged = true;
    lp__io_unlock();
    if (is_run)
        lp__log("exit leaves a run of a plan unfinished: its files may stay unwritten");
    else
        lp__log("exit leaves %s unwritten: %s", write->path,
                stalled ? "the write is stalled" : "its bytes are not ready");
    lp__io_lock();
}

/* Later writes are left out, so that a thread that keeps submitting cannot hold up the exit. The
 * I/O threads stay at work, because a later exit handler may still wait for a write. */
void lp__io_finish_for_exit(void) {
    static LP_THREAD_LOCAL bool is_logging; /* a log callback may write, and that write may fail */
    lp__io_lock();
    lp__writes.exit_has_begun = true;
    uint64_t last = lp__writes.submitted;
    wait_for_ready_writes(last);
    if (!is_logging) {
        is_logging = true;
        lp__writes_visit(last, log_if_left, NULL);
        is_logging = false;
    }
    lp__io_unlock();
}

/* The atexit pass comes before the destructors of older static objects, which may own the bytes.
 * This one comes after them, for what they and other exit handlers submit. Other libraries'
 * destructors come later still, so from here on each write makes a pass of its own. */
__attribute__((destructor(101))) static void finish_at_last(void) {
    lp__io_lock();
    lp__writes.exit_has_passed = true;
    lp__io_unlock();
    lp__io_finish_for_exit();
}

/* ---- Fork ---- */

/* The records of the writes stay allocated, like those of the tasks that the child inherits. */
static void forget_in_child(void) {
    lp__writer_forget();
    lp__order_forget();
    lp__budget_forget();
    lp__writes = (struct lp__writes){0};
    lp__store(&installed, true, LP_RELEASE);
    lp__io_unlock();
}

/* A fork in the middle of this makes the child run it again, but not install the handlers twice. */
static void install(void) {
    if (lp__load(&installed, LP_ACQUIRE) ||
        pthread_atfork(lp__io_lock, lp__io_unlock, forget_in_child) != 0)
        return;
    lp__store(&installed, true, LP_RELEASE);
    (void)atexit(lp__io_finish_for_exit); /* without it, finish_at_last does the work alone */
}

/* The scheduler's handlers go in first. So a fork takes our lock before its locks, as we do. */
int lp__io_init(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int error = lp__process_prepare();
    if (error)
        return error;
    pthread_once(&once, install);
    return lp__load(&installed, LP_ACQUIRE) ? 0 : LP_ERR_MEMORY;
}
