#include "pool/loop/call.h"

#include "pool/submit.h"

int lp__call_begin(lp_pool **pool, lp__call *call) {
    *call = (lp__call){.visit.thread = lp__working_thread(lp__pool_or_default(*pool))};
    if (call->visit.thread) {
        *pool = call->visit.thread->pool;
        return 0;
    }
    int error = lp__admit(pool);
    if (error)
        return error;
    if ((error = lp__visit_begin(*pool, &call->visit))) {
        lp__finished_outside(*pool);
        return error;
    }
    lp__count_one(&call->visit.thread->calls);
    lp__frame_enter(&call->frame, call->visit.thread, NULL, lp__own_frame);
    return 0;
}

void lp__call_end(lp__call *call) {
    if (!call->frame.thread)
        return;
    lp__frame_leave(&call->frame);
    call->visit.thread->unreported++;
    lp__report_finished(call->visit.thread);
    lp__visit_end(&call->visit);
}
