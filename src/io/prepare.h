/* The prepare task, which is the parent of a write's own task unless the bytes are ready at
 * submission. It follows the user's parents, runs the encoder if any, and makes the write ready. */
#pragma once

#include "io/write.h"

/* The task's callbacks take the lock first, so they find the write either entered or refused. */
int lp__prepare_submit(lp_pool *pool, lp__write *write, const lp_write_options *options,
                       lp_task **out);
