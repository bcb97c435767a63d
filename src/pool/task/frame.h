/* Frames say which callbacks of a pool's work are on the calling thread's stack. */
#pragma once

#include "pool/task/task.h"

typedef struct lp__frame {
    struct lp__frame *outer;  /* below it on this thread's stack */
    struct lp__frame *caller; /* the frame that called this lp_for or lp_join, on any thread */
    lp__thread_state *thread;
    lp_task *task; /* NULL in lp_join */
    /* The scope that nested work is in. Background work outside any has lp__no_scope, so that NULL
     * means that there is nothing to inherit. */
    lp_group *scope;
    const struct lp__join_half *half; /* if it is a stolen one */
    uint16_t regions;                 /* blocking regions that it has open */
    bool is_cleanup;
    /* In a loop: its lp_loop_slot plus 1, or 0. The first thread that asks within it sets this. */
    LP_ATOMIC(uint16_t) loop_slot;
} lp__frame;

extern LP_THREAD_LOCAL lp__frame *lp__own_frame; /* the innermost; NULL outside any task */

static inline void lp__frame_enter(lp__frame *frame, lp__thread_state *thread, lp_task *task,
                                   lp__frame *caller) {
    *frame = (lp__frame){.outer = lp__own_frame, .caller = caller, .thread = thread, .task = task};
    frame->scope = task ? lp__scope_of(task) : caller ? caller->scope : NULL;
    lp__own_frame = frame;
}

static inline void lp__frame_leave(const lp__frame *frame) {
    lp__own_frame = frame->outer;
}

/* The frame of the task for which `frame` works, passing over halves of joins; or NULL. */
static inline const lp__frame *lp__task_frame(const lp__frame *frame) {
    while (frame && !frame->task)
        frame = frame->caller;
    return frame;
}

/* `frame` may be NULL. */
static inline bool lp__frame_is_background(const lp__frame *frame) {
    frame = lp__task_frame(frame);
    return frame && frame->task->entry.priority == LP_PRIORITY_BACKGROUND;
}

/* Whether `test` holds for a frame that cannot return before the calling thread does. */
bool lp__any_frame(bool (*test)(const lp__frame *, const void *), const void *arg);
bool lp__inside_task(lp_task *task);
