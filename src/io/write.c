#include "io/write.h"

#include "base/alloc.h"
#include "base/log.h"
#include "pool/layer.h"

#include <locale.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct lp__writes lp__writes;

void lp__release_all(lp_task **tasks, size_t count) {
    for (size_t i = 0; i < count; i++)
        lp_release(tasks[i]);
    lp__free(tasks);
}

void lp__write_free(lp__write *write) {
    lp__release_all(write->parents, write->parent_count);
    lp__bytes_free(&write->copy, false);
    lp__free(write->arg_copy);
    lp__path_free(&write->target);
    lp_task *task = write->task;
    if (!task || write->stage == LP_WRITE_RUN) /* otherwise the last handle frees the record */
        lp__free(write);
    lp_release(task);
}

/* The descriptor is forgotten first, so that a forked child never closes a later use of it. */
void lp__write_close_draft(lp__write *write) {
    int file = write->draft.file;
    if (file < 0)
        return;
    lp__io_lock();
    write->draft.file = -1;
    lp__io_unlock();
    close(file);
}

void lp__write_release(lp__write *write) {
    if (--write->references)
        return;
    lp__list_remove(&lp__writes.all, &write->in_all);
    lp__io_unlock();
    lp__write_free(write);
    lp__io_lock();
}

static lp__write *retain(lp__list_link *link, uint64_t last) {
    lp__write *write = LP_WRITE_AT(link, in_all);
    if (!write || write->number > last)
        return NULL;
    write->references++;
    return write;
}

void lp__writes_visit(uint64_t last, void (*visit)(lp__write *, void *), void *arg) {
    for (lp__write *write = retain(lp__writes.all.first, last), *next; write; write = next) {
        visit(write, arg);
        next = retain(write->in_all.next, last);
        lp__write_release(write);
    }
}

/* strerror's translations may load a converter, and the caller holds the lock. */
static const char *untranslated(int code) {
    return strerror_l(code, newlocale(LC_ALL_MASK, "C", (locale_t)0)); /* a static object */
}

void lp__write_describe(const lp__write *write, int status, char *message) {
    /* Of a very long path, the end says the most. */
    const char *path = lp__path_end(write->path, LP_WRITE_MESSAGE_SIZE - 256);
    const char *cut = path == write->path ? "" : "...";
    if (write->error.code)
        (void)snprintf(message, LP_WRITE_MESSAGE_SIZE, "cannot %s %s%s: %s", write->error.step, cut,
                       path, untranslated(write->error.code));
    else if (write->stage == LP_WRITE_RUN && !*write->path)
        (void)snprintf(message, LP_WRITE_MESSAGE_SIZE,
                       "a run of a plan may not have written its files: status %d (%s)", status,
                       lp_strerror(status));
    else
        (void)snprintf(message, LP_WRITE_MESSAGE_SIZE, "did not write %s%s: status %d (%s)", cut,
                       path, status, lp_strerror(status));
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

bool lp__all_succeeded(lp_task *const *tasks, size_t count) {
    for (size_t i = 0; i < count; i++) {
        int status = 0;
        if (lp_task_state(tasks[i]) != LP_STATE_FINISHED || lp__wait_quietly(tasks[i], &status) ||
            status)
            return false;
    }
    return true;
}
