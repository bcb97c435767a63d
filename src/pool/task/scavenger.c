#include "pool/task/scavenger.h"

#include "base/os/processor.h"
#include "base/os/thread.h"
#include "pool/layer.h"
#include "pool/task/memory.h"
#include "pool/task/testing.h"
#include "queue/on_demand.h"

#define BLOCK_ALLOWANCE 64 /* this many blocks, 4 MiB, may stay mapped without a trim */
#define TRIM_PERIOD_NS 700000000u
#define STACK_SIZE ((size_t)1 << 20)

static lp__on_demand scavenger; /* the demand is the noted blocks that are still mapped */
static pthread_t handle;        /* written by whoever starts the thread */

static void trim(void) {
    lp__demand_add(&scavenger, -(ptrdiff_t)lp__heaps_trim());
}

static void *scavenge(void *unused) {
    lp__thread_begin_quietly("lp-scavenger");
    unsigned event = lp__own_event();
    for (uint64_t due = LP_FOREVER;;) {
        uint32_t key = lp__event_key(event);
        if (lp__on_demand_is_barred(&scavenger, event))
            return unused;
        if (lp__now_ns() >= due) {
            trim();
            due = LP_FOREVER;
        }
        if (due == LP_FOREVER && lp__on_demand_is_needed(&scavenger, BLOCK_ALLOWANCE, event))
            due = lp__now_ns() + TRIM_PERIOD_NS;
        lp__event_wait(event, key, due);
    }
}

/* If the thread cannot start, the next new block tries again. */
static void summon(void) {
    if (!lp__on_demand_summon(&scavenger, BLOCK_ALLOWANCE))
        return;
    bool started = lp__thread_start(&handle, STACK_SIZE, scavenge, NULL);
    lp__on_demand_move(&scavenger, LP_STARTING, started ? LP_RUNNING : LP_ALLOWED);
}

void lp__scavenger_note_block(void) {
    lp__demand_add(&scavenger, 1);
    summon();
}

void lp__scavenger_allow(void) {
    if (lp__on_demand_move(&scavenger, LP_BARRED, LP_ALLOWED))
        summon();
}

void lp__scavenger_stop(void) {
    int state;
    while ((state = lp__on_demand_bar(&scavenger)) == LP_STARTING)
        lp__thread_nap();
    if (state == LP_RUNNING)
        pthread_join(handle, NULL);
    if (lp__demand_exceeds(&scavenger, BLOCK_ALLOWANCE)) {
        lp__heap_flush();
        trim();
    }
}

void lp__scavenger_forked(void) {
    lp__store(&scavenger.state, LP_BARRED, LP_RELAXED);
}

#ifdef LP_TESTING
void lp__test_trim(void) {
    trim();
}
#endif
