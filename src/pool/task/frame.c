#include "pool/task/frame.h"

#include "pool/task/failure.h"
#include "pool/task/group.h"

LP_THREAD_LOCAL lp__frame *lp__own_frame;
static LP_THREAD_LOCAL lp__callback_context *own_context;

typedef bool frame_test(const lp__frame *frame, const void *arg);

/* A step of a plan holds up its run as if that had a frame beneath it. Relaxed: the owner was set
 * before the step was submitted, and is cleared only after it. */
static bool test_with_runs(frame_test *test, const lp__frame *frame, const void *arg) {
    if (test(frame, arg))
        return true;
    lp_group *group = frame->task ? lp__group_of(frame->task) : NULL;
    lp_task *run = group ? lp__load(&group->owner, LP_RELAXED) : NULL;
    return run && test_with_runs(test, &(lp__frame){.thread = frame->thread, .task = run}, arg);
}

bool lp__any_frame(frame_test *test, const void *arg) {
    for (const lp__frame *own = lp__own_frame; own; own = own->outer) {
        if (test_with_runs(test, own, arg))
            return true;
        /* A caller on another thread is held up by its lp_for or lp_join, and so is its stack. */
        if (own->caller != own->outer)
            for (const lp__frame *caller = own->caller; caller;
                 caller = caller->caller ? caller->caller : caller->outer)
                if (test_with_runs(test, caller, arg))
                    return true;
    }
    return false;
}

static bool is_running(const lp__frame *frame, const void *task) {
    return frame->task == task;
}

bool lp__inside_task(lp_task *task) {
    return lp__any_frame(is_running, task);
}

/* ---- From inside a task ---- */

/* NULL outside any task, and in a cleanup, whose task's status is final. */
static lp_task *running_task(void) {
    const lp__frame *frame = lp__task_frame(lp__own_frame);
    return frame && !frame->is_cleanup ? frame->task : NULL;
}

void lp__callback_context_set(lp__callback_context *context) {
    own_context = context;
}

/* NULL while the layer's callback is running pool work, whose calls concern that work's task. */
static lp__callback_context *running_context(void) {
    return lp__own_frame ? NULL : own_context;
}

/* False if `data` was not kept. */
static bool fail_from_inside(int status, const lp__detail *head, const char *message) {
    lp__callback_context *context = running_context();
    if (context && status)
        context->fail(context, status, head->code, message);
    lp_task *task = running_task();
    return task && lp__task_fail_with(task, status, head, message);
}

int lp_fail(int status, int code, const char *message) {
    fail_from_inside(status, &(lp__detail){.code = code}, message);
    return status;
}

int lp_fail_carrying(int status, int code, const char *message, const char *kind, void *data,
                     lp_drop_fn *drop) {
    const lp__detail head = {.code = code, .kind = kind ? kind : "", .data = data, .drop = drop};
    if (!fail_from_inside(status, &head, message) && drop)
        drop(data);
    return status;
}

bool lp_cancelled(void) {
    for (const lp__frame *frame = lp__own_frame; frame; frame = frame->caller)
        if (frame->task && lp__task_is_stopped(frame->task))
            return true;
    return running_context() && lp__task_is_stopped(running_context()->task);
}
