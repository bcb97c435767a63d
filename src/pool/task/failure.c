#include "pool/task/failure.h"

#include "base/log.h"
#include "base/sized.h"
#include "base/text.h"
#include "pool/task/memory.h"
#include "pool/task/task.h"

#include <string.h>

#define LONGEST_MESSAGE 8192
#define STEP_HANDLE "a recorded step has no result of its own: ask a run of its plan"

/* True for the first failure, whose caller goes on to write the cause. */
static bool set_status(lp_task *task, int status) {
    int none = 0;
    LP_PAUSE("task.fail");
    /* The cause is published with the task's end, so this orders nothing. */
    return status != 0 && lp__cas(&task->status, &none, status, LP_RELAXED, LP_RELAXED);
}

/* The name is copied behind the message. */
static lp__detail *detail_new(const lp__detail *head, const char *message) {
    size_t length = message ? strnlen(message, LONGEST_MESSAGE) : 0;
    size_t name_size = head->name ? strlen(head->name) + 1 : 0;
    lp__detail *detail = lp__record_new(sizeof *detail + length + 1 + name_size);
    if (!detail)
        return NULL;
    *detail = *head;
    memcpy(detail->message, message ? message : "", length);
    detail->message[length] = '\0';
    if (head->name)
        detail->name = memcpy(detail->message + length + 1, head->name, name_size);
    return detail;
}

bool lp__task_fail_with(lp_task *task, int status, const lp__detail *head, const char *message) {
    if (!set_status(task, status) || !(head->code || head->kind || head->name || message))
        return false;
    return (task->cause.detail = detail_new(head, message)) != NULL;
}

void lp__fail_step(lp_task *task, const char *name, int status, int code, const char *message) {
    lp__task_fail_with(task, status, &(lp__detail){.code = code, .name = name}, message);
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
    if (!task->pool)
        lp__log("%s", STEP_HANDLE);
    if (status) /* our reference's release carries this to lp__failure_free */
        lp__store(&origin_of(task)->observed, true, LP_RELAXED);
    return status;
}

static lp_failure describe_detail(int status, const lp__detail *detail) {
    return (lp_failure){
        .name = detail && detail->name ? detail->name : "",
        .message = detail && detail->message[0] ? detail->message : lp_strerror(status),
        .status = status,
        .code = detail ? detail->code : 0,
    };
}

static lp_failure describe(lp_task *origin) {
    const lp__extras *extras = lp__extras_of(origin);
    lp_failure failure = describe_detail(lp__task_status(origin), detail_of(origin));
    failure.task = origin;
    if (!failure.name[0] && extras && extras->name)
        failure.name = extras->name;
    if (!origin->pool)
        failure.message = STEP_HANDLE;
    return failure;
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

static void detail_free(lp__detail *detail) {
    if (!detail)
        return;
    if (detail->drop)
        detail->drop(detail->data);
    lp__record_free(detail);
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
    detail_free(task->cause.detail);
}

/* ---- Failures of steps ---- */

lp__loose_failure lp__failure_extract(lp_task *task, const char *name) {
    lp__loose_failure failure = {lp__load(&task->status, LP_RELAXED), task->cause.detail};
    lp__store(&task->status, 0, LP_RELAXED);
    task->cause.detail = NULL;
    lp__detail head = failure.detail ? *failure.detail : (lp__detail){0};
    head.name = name;
    lp__detail *named = detail_new(&head, failure.detail ? failure.detail->message : NULL);
    if (named && failure.detail)
        lp__record_free(failure.detail);
    failure.detail = named ? named : failure.detail;
    return failure;
}

void lp__failure_implant(lp_task *task, lp__loose_failure failure) {
    if (set_status(task, failure.status))
        task->cause.detail = failure.detail;
    else
        detail_free(failure.detail);
}

void lp__failure_log(lp__loose_failure loose) {
    lp_failure failure = describe_detail(loose.status, loose.detail);
    if (loose.status != LP_ERR_CANCELLED)
        log_unobserved(&failure);
    detail_free(loose.detail);
}
