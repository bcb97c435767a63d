/* What a test build (make TESTING=1) adds for the stress harness and the fuzzers, beside
 * lp__pause_hook in base/atomic.h. A release build has none of it. */
#pragma once

#ifdef LP_TESTING
/* Counts the allocations that tasks and groups hold. It is 0 once every pool is destroyed and every
 * handle and group released. Call it only while no other thread uses the library. */
size_t lp__test_live_records(void);

/* Unmaps the free blocks of records now, as the scavenger would. Any thread may call it. */
void lp__test_trim(void);
#endif
