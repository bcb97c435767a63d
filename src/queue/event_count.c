#include "queue/event_count.h"

lp__event_count *lp__event_at(unsigned event) {
    static lp__event_count table[LP_EVENT_COUNTS];
    return &table[event];
}

unsigned lp__own_event(void) {
    static LP_ATOMIC(unsigned) handed_out; /* any thread */
    static LP_THREAD_LOCAL unsigned own;   /* plus one; 0 until it is needed */
    if (!own)
        own = lp__fetch_add(&handed_out, 1, LP_RELAXED) % LP_EVENT_COUNTS + 1;
    return own - 1;
}
