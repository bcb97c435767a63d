/* Choosing the next entry for a thread that may run anything: by priority, from its own queues,
 * from other threads, and fairly. Each call returns NULL if it has found none. */
#pragma once

#include "pool/layer.h"
#include "pool/task/entry.h"

/* `next` is a child that the thread has just readied, or NULL; it is either returned or queued. */
lp__entry *lp__find_entry(lp__thread_state *thread, lp__entry *next);

typedef enum lp__look {
    LP_LOOK_AROUND,      /* at the injector only now and then, as at any other thread */
    LP_LOOK_AT_INJECTOR, /* each time; for one thread at a time, or the submitter would suffer */
    LP_LOOK_EVERYWHERE   /* without backing off; for a thread that looks seldom */
} lp__look;

/* For a thread whose own queues are empty. */
lp__entry *lp__find_elsewhere(lp__thread_state *thread, lp__look look);
