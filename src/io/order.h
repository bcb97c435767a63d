/* The order of the writes to one file, which is known by the keys of its path.
 *
 * The unended writes to a file form a chain. Only the first may be written, and a write is draining
 * once it and all before it are ready. The tasks have the same order through `ordered_after`, which
 * lets a waiter help the earlier ones. */
#pragma once

#include "io/write.h"

/* The last unended write to the file, or NULL. */
lp__write *lp__order_last(const lp__path *path);

/* `write->earlier` must come from lp__order_last, with the lock held since. */
void lp__order_append(lp__write *write);

/* The first follows a write becoming ready. Both return the write whose turn has come, or NULL. */
lp__write *lp__order_advance(lp__write *write);
lp__write *lp__order_remove(lp__write *write);

void lp__order_forget(void); /* in a forked child */
