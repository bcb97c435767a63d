/* What the writes of a process share: the lock, the options, fork and exit. */
#include "base/process.h"
#include "base/log.h"
#include "base/os/futex.h"
#include "base/os/processor.h"
#include "base/sized.h"
#include "io/write.h"
#include "pool/layer.h"

#include <stdlib.h>
#include <string.h>

#define DEFAULT_BUDGET ((size_t)256 << 20)
#define DEFAULT_EXIT_TIMEOUT_NS (10000 * LP_MILLISECOND)
#define DEFAULT_THREADS 4

lp__io_state lp__io;
lp_io_options lp__io_options = {DEFAULT_BUDGET, DEFAULT_EXIT_TIMEOUT_NS, DEFAULT_THREADS};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Whether the fork handlers are in place. Its store releases, and its loads acquire. */
static LP_ATOMIC(bool) installed;

/* ---- The lock ---- */

void lp__io_lock(void) {
    pthread_mutex_lock(&lock);
}

void lp__io_unlock(void) {
    pthread_mutex_unlock(&lock);
}

/* The count changes only under the lock, which orders everything else. */
void lp__event_sleep(lp__event *event, uint64_t deadline_ns) {
    uint32_t seen = lp__load(&event->count, LP_RELAXED);
    event->sleepers++;
    lp__io_unlock();
    lp__futex_wait(&event->count, seen, deadline_ns);
    lp__io_lock();
    event->sleepers--;
}

void lp__event_wake(lp__event *event) {
    if (!event->sleepers)
        return;
    lp__fetch_add(&event->count, 1, LP_RELAXED);
    lp__futex_wake_all(&event->count);
}

/* ---- Options ---- */

int lp_io_configure_sized(const lp_io_options *options, size_t size) {
    lp_io_options given;
    int error = lp__read_sized(&given, sizeof given, options, size);
    if (!error)
        error = given.threads > LP_MAX_IO_THREADS ? LP_ERR_LIMIT : lp__io_prepare();
    if (error)
        return error;
    lp__io_lock();
    lp__io_options = (lp_io_options){
        .budget = given.budget ? given.budget : DEFAULT_BUDGET,
        .exit_timeout_ns = given.exit_timeout_ns ? given.exit_timeout_ns : DEFAULT_EXIT_TIMEOUT_NS,
        .threads = given.threads ? given.threads : DEFAULT_THREADS};
    lp__budget_share();
    if (lp__io.queue.first)
        lp__threads_alert();
    lp__io_unlock();
    return 0;
}

/* ---- Exit ----
 *
 * Nothing here needs a pool: its workers may be gone, or be inside tasks that never end. */

static bool is_followed_by_ready(const lp__write *write) {
    return write->later && write->later->stage == LP_WRITE_READY;
}

/* A parent that is a write counts once its file is in place, although its task still needs a thread
 * to finish. The exception is one whose cleanup might yet fill the child's buffer. */
static bool lets_child_go(lp_task *parent, const lp__write *child) {
    const lp__write *write = lp__write_of(parent);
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

/* Makes ready what only lacks a thread to run its gate. Drops a write that has no bytes if it holds
 * up one that has; going backwards, that reaches a whole run of them. */
static void clear_the_way(void) {
    for (lp__list_link *link = lp__io.all.last; link; link = link->previous) {
        lp__write *write = lp__write_in_all(link);
        if (write->stage != LP_WRITE_WAITING || write->number > lp__io.exit_horizon)
            continue;
        if (only_lacks_a_thread(write)) {
            lp__write_ready(write);
        } else if (is_followed_by_ready(write)) {
            write->overtaken = true;
            lp__write_end(write, LP_ERR_CANCELLED);
        }
    }
}

static bool is_awaited(const lp__write *write) {
    return write->stage == LP_WRITE_READY && !write->given_up;
}

static bool any_awaited(void) {
    for (lp__list_link *link = lp__io.all.first; link; link = link->next) {
        const lp__write *write = lp__write_in_all(link);
        if (write->number <= lp__io.exit_horizon && is_awaited(write))
            return true;
    }
    return false;
}

/* It polls, because tasks that are still running may make more writes ready at any time. The pause
 * grows with the writes to look through, so that the I/O threads get the lock. */
static void wait_for_ready_writes(void) {
    static lp__event never;
    lp__io.exit_moved_ns = lp__now_ns();
    for (clear_the_way(); any_awaited(); clear_the_way()) {
        uint64_t now = lp__now_ns();
        if (now - lp__io.exit_moved_ns >= lp__io_options.exit_timeout_ns)
            return;
        lp__event_sleep(&never, now + LP_MILLISECOND + 200 * lp__io.all.length);
    }
}

static void log_if_left(lp__write *write, void *unused) {
    (void)unused;
    if (write->stage == LP_WRITE_ENDED && !write->overtaken) {
        lp__write_log_failure(write, write->status);
        return;
    }
    bool stalled = is_awaited(write);
    write->given_up |= stalled;
    if (write->left_logged)
        return;
    write->left_logged = true;
    lp__io_unlock();
    lp__log("exit leaves %s unwritten: %s", write->path,
            stalled ? "the write is stalled" : "its bytes are not ready");
    lp__io_lock();
}

/* Later writes are left out, so that a thread that keeps submitting cannot hold up the exit. The
 * I/O threads stay at work, because a later exit handler may still wait for a write. */
static void finish_at_exit(void) {
    lp__io_lock();
    lp__io.exit_horizon = lp__io.submitted;
    wait_for_ready_writes();
    lp__writes_visit(lp__io.exit_horizon, log_if_left, NULL);
    lp__io_unlock();
}

/* The atexit pass comes before the destructors of older static objects, which may own the bytes.
 * This one comes after them, for what they and other exit handlers submit. */
__attribute__((destructor(101))) static void finish_at_last(void) {
    if (lp__load(&installed, LP_ACQUIRE))
        finish_at_exit();
}

/* ---- Fork ---- */

/* The child forgets every write. It closes their FIFOs, whose readers would otherwise never see the
 * end. Their records stay allocated, like those of the tasks that it inherits. */
static void forget_in_child(void) {
    for (lp__list_link *link = lp__io.busy.first; link; link = link->next)
        if (lp__write_in_line(link)->stream >= 0)
            lp__file_close_inherited(lp__write_in_line(link)->stream);
    memset(&lp__io, 0, sizeof lp__io);
    lp__store(&installed, true, LP_RELEASE);
    lp__io_unlock();
}

/* A fork in the middle of this makes the child run it again, but not install the handlers twice. */
static void install(void) {
    if (lp__load(&installed, LP_ACQUIRE) ||
        pthread_atfork(lp__io_lock, lp__io_unlock, forget_in_child) != 0)
        return;
    lp__store(&installed, true, LP_RELEASE);
    (void)atexit(finish_at_exit); /* without it, finish_at_last does the work alone */
}

/* The scheduler's handlers go in first. So a fork takes our lock before its locks, as we do. */
int lp__io_prepare(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int error = lp__process_prepare();
    if (error)
        return error;
    pthread_once(&once, install);
    return lp__load(&installed, LP_ACQUIRE) ? 0 : LP_ERR_MEMORY;
}
