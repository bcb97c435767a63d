/* The order of the writes to one file, which is known by the keys of its path.
 *
 * The unended writes to a file form a chain. Only the first may be written, and a write is draining
 * once it and all before it are ready. The tasks have the same order through `ordered_after`, which
 * lets a waiter help the earlier ones.
 *
 * A step of a plan is submitted late, when writes that follow its run may be in the chain already.
 * Behind those it would wait for itself, so it goes before all of a higher `rank` that are not
 * draining. Their tasks have no edge to it, and their waiters would not help its encoder. So it
 * joins the chain only once it is ready. */
#pragma once

#include "io/write.h"

/* The unended write that this one would follow if it joined its chain now, or NULL. */
lp__write *lp__order_earlier(const lp__write *write);

void lp__order_join(lp__write *write);

/* The first follows a write becoming ready. Both return the write whose turn has come, or NULL. */
lp__write *lp__order_advance(lp__write *write);
lp__write *lp__order_remove(lp__write *write);

void lp__order_forget(void); /* in a forked child */
