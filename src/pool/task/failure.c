#include "pool/task/failure.h"

#include "base/log.h"
#include "base/sized.h"
#include "base/text.h"
#include "pool/task/memory.h"
#include "pool/task/task.h"

#include <string.h>

#define LONGEST_MESSAGE 8192

/* True for the first failure, whose caller goes on to write the cause. */
static bool set_status(lp_task *task, int status) {
    int none = 0;
    LP_PAUSE("task.fail");
    /* The cause is published with the task's end, so this orders nothing. */
    return status != 0 && lp__cas(&task->status, &none, status, LP_RELAXED, LP_RELAXED);
}

bool lp__task_fail_with(lp_task *task, int status, const lp__detail *head, const char *message) {
    if (!set_status(task, status) || !(head->code || head->kind || message))
        return false;
    size_t length = message ? strnlen(message, LONGEST_MESSAGE) : 0;
    lp__detail *detail = lp__record_new(sizeof *detail + length + 1);
    if (!detail)
        return false;
    *detail = *head;
    memcpy(detail->message, message ? message : "", length);
    detail->message[length] = '\0';
    task->cause.detail = detail;
    return true;
}

void lp__task_fail(lp_task *task, int status, int code, const char *message) {
    lp__task_fail_with(task, status, &(lp__detail){.code = code}, message);
}

/* The task must be over. If a fork cut it short, its cause may be half written and is not read. */
static lp_task *origin_of(lp_task *task) {
    return lp__node_is_finished(&task->node) && task->inherited ? task->cause.origin : task;
}

static lp__detail *detail_of(lp_task *origin) {
    return lp__node_is_finished(&origin->node) ? origin->cause.detail : NULL;
}

void lp__task_inherit_failure(lp_task *task, lp_task *parent) {
    if (!set_status(task, lp__task_status(parent)))
        return;
    task->cause.origin = origin_of(parent);
    task->inherited = true;
    lp__node_retain(&task->cause.origin->node);
}

int lp__task_observe(lp_task *task) {
    int status = lp__task_status(task);
    if (status) /* our reference's release carries this to lp__failure_free */
        lp__store(&origin_of(task)->observed, true, LP_RELAXED);
    return status;
}

static lp_failure describe(lp_task *origin) {
    const lp__extras *extras = lp__extras_of(origin);
    const lp__detail *detail = detail_of(origin);
    int status = lp__task_status(origin);
    return (lp_failure){
        .task = origin,
        .name = extras && extras->name ? extras->name : "",
        .message = detail && detail->message[0] ? detail->message : lp_strerror(status),
        .status = status,
        .code = detail ? detail->code : 0,
    };
}

int lp_task_failure_sized(lp_task *task, lp_failure *out, size_t size) {
    if (!out)
        return LP_ERR_INVALID;
    if (!task || !lp__task_is_over(task) || lp__task_observe(task) == 0)
        return LP_ERR_STATE;
    lp_failure failure = describe(origin_of(task));
    lp__write_sized(out, size, &failure, sizeof failure);
    return 0;
}

void *lp_task_failure_data(lp_task *task, const char *kind) {
    const lp__detail *detail = task && lp__task_is_over(task) ? detail_of(origin_of(task)) : NULL;
    return detail && detail->kind && kind && strcmp(detail->kind, kind) == 0 ? detail->data : NULL;
}

/* A long name must leave room for the reason. */
static LP_RARE void log_unobserved(const lp_failure *failure) {
    char name[512];
    lp__log("task \"%s\" failed unobserved, with status %d and code %d: %s",
            lp__printable(name, sizeof name, failure->name), failure->status, failure->code,
            failure->message);
}

void lp__failure_free(lp_task *task) {
    if (task->inherited) {
        lp__task_release(task->cause.origin);
        return;
    }
    lp_failure failure = describe(task);
    if (!lp__load(&task->observed, LP_RELAXED) && failure.status != LP_ERR_CANCELLED &&
        !lp__task_is_inherited(task))
        log_unobserved(&failure);
    lp__detail *detail = task->cause.detail;
    if (!detail)
        return;
    if (detail->drop)
        detail->drop(detail->data);
    lp__record_free(detail);
}
