#include "pool/wait/deep.h"

#include "base/os/thread.h"
#include "pool/sched/slot.h"
#include "pool/sched/visit.h"

typedef struct relay {
    const lp__wait *wait;
    lp__frame *caller;
    int result;
    bool has_run;
} relay;

static void *run_wait(void *arg) {
    relay *self = arg;
    lp__thread_begin("lp-deep-wait");
    lp__visit visit;
    if (lp__visit_begin(self->caller->thread->pool, &visit) != 0)
        return NULL;
    lp__store(&visit.thread->is_spare, true, LP_RELAXED);
    lp__frame frame;
    lp__frame_enter(&frame, visit.thread, NULL, self->caller);
    self->result = lp__wait_run(self->wait);
    self->has_run = true;
    lp__frame_leave(&frame);
    lp__store(&visit.thread->is_spare, false, LP_RELAXED);
    lp__visit_end(&visit);
    return NULL;
}

bool lp__wait_on_new_stack(const lp__wait *wait, int *result) {
    relay self = {wait, lp__own_frame, 0, false};
    size_t size = self.caller->thread->pool->stack_size;
    for (lp__thread_state *thread = lp__own_thread; thread; thread = thread->outer)
        lp__slot_release(thread);
    pthread_t thread;
    if (lp__thread_start(&thread, size > LP_DEFAULT_STACK_SIZE ? size : LP_DEFAULT_STACK_SIZE,
                         run_wait, &self))
        pthread_join(thread, NULL);
    *result = self.result;
    return self.has_run;
}
