/* lp_join. The second half lives on the caller's stack and is offered through the caller's deque,
 * so a join that nobody steals costs one push and one pop. */
#include "pool/ready.h"
#include "pool/wait.h"

typedef struct half {
    lp__entry entry;
    lp_fn *run; /* fixed, as are the next two */
    void *arg;
    lp__frame *caller;
    lp__runner runner;
    int status; /* the thief, before it opens the latch */
    lp__latch done;
} half;

void lp__join_run_stolen(lp__seat *seat, lp__entry *entry) {
    half *stolen = LP_CONTAINER(entry, half, entry);
    lp__frame frame;
    lp__frame_enter(&frame, seat, NULL, stolen->caller);
    lp__runner_set(&stolen->runner, seat->number, &seat->deque);
    lp__span span;
    bool tracked = lp__is_tracking();
    if (tracked)
        lp__span_begin(&span, NULL, LP_SPAN_JOIN);
    stolen->status = stolen->run(stolen->arg);
    if (tracked)
        lp__span_end(&span, 0);
    lp__runner_clear(&stolen->runner);
    lp__frame_leave(&frame);
    lp__latch_open(&stolen->done); /* the half may be gone from here on */
}

/* Takes the half back from its position in the deque, unless it was stolen. Tasks that the first
 * half left on top of it move to the inbox; none of those is a join, since joins nest. */
static bool take_back(lp__seat *seat, const half *second, int64_t position) {
    lp__deque *deque = &seat->deque;
    while (lp__deque_top(deque) <= position && lp__deque_bottom(deque) > position) {
        lp__entry *entry = lp__entry_of(lp__deque_pop(deque));
        if (entry == &second->entry)
            return true;
        if (entry)
            lp__ready_push_shared(seat->pool, entry);
    }
    return false;
}

static bool is_done(void *stolen) {
    return lp__latch_is_open(&((half *)stolen)->done);
}

static __attribute__((noinline)) int await_thief(lp__seat *seat, half *stolen) {
    lp__wait_run(&(lp__wait){.done = is_done,
                             .arg = stolen,
                             .watchers = &stolen->done.watchers,
                             .runner = &stolen->runner,
                             .runner_pool = seat->pool});
    return stolen->status;
}

static int join(lp__seat *seat, lp_fn *a, void *a_arg, lp_fn *b, void *b_arg) {
    half second = {.entry.kind = LP_ENTRY_JOIN, .run = b, .arg = b_arg, .caller = lp__self.frame};
    int64_t position = lp__deque_bottom(&seat->deque);
    bool offered = lp__load(&seat->pool->threads, LP_RELAXED) > 1 &&
                   lp__ready_push_local(seat, &second.entry, 0);
    int a_status = a(a_arg);
    int b_status =
        !offered || take_back(seat, &second, position) ? b(b_arg) : await_thief(seat, &second);
    return a_status ? a_status : b_status;
}

static __attribute__((noinline)) int join_from_outside(lp_pool *pool, lp_fn *a, void *a_arg,
                                                       lp_fn *b, void *b_arg) {
    lp__call call;
    int status = lp__call_begin(&pool, &call);
    if (status)
        return status;
    status = join(call.visit.seat, a, a_arg, b, b_arg);
    lp__call_end(&call);
    return status;
}

int lp_join(lp_pool *pool, lp_fn *a, void *a_arg, lp_fn *b, void *b_arg) {
    if (!a || !b)
        return LP_ERR_INVALID;
    lp__seat *seat = lp__working_seat(lp__pool_or_default(pool));
    return seat ? join(seat, a, a_arg, b, b_arg) : join_from_outside(pool, a, a_arg, b, b_arg);
}
