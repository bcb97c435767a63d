/* Failures of detached writes, which are kept for lp_io_flush. */
#pragma once

#include <pool/pool.h>

/* The cleanup of the user's task, whose argument is the write. */
lp_cleanup_fn lp__write_finish;
