/* What becomes of the pools in a forked child. */
#pragma once

/* lp__process_prepare, and the pools' own handler. Call it before creating a pool. */
int lp__fork_prepare(void);
