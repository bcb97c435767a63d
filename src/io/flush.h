/* Failures of detached writes, which are kept for lp_io_flush. */
#pragma once

#include <pool/pool.h>

/* The cleanup of the user's task or of a run, whose argument is its record. */
lp_cleanup_fn lp__write_finish;
