/* Taking entries from the injectors and the overflow lists. */
#pragma once

#include "pool/layer.h"
#include "pool/task/entry.h"

/* Returns the list's first entry, moves up to `batch` - 1 more to the deque, and leaves the rest as
 * the thread's overflow list, which must be empty. */
lp__entry *lp__injector_adopt(lp__thread_state *thread, lp__link *list, int batch);

/* The oldest high-priority or background entry, or NULL. */
lp__entry *lp__injector_take_counted(lp__thread_state *thread, lp_priority priority);

/* The oldest entry of the thread's overflow list or else of the injector, or NULL. Only a worker
 * that takes a whole batch backs off: an external thread waits, and a fairness turn is overdue. */
lp__entry *lp__injector_take(lp__thread_state *thread, int batch);
