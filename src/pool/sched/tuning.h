/* Every tuned constant of the scheduler, with what set it. Times are those of lp__rough_ns, and the
 * workloads are those of `make bench` on the machine that docs/performance.md describes. */
#pragma once

/* Entries that move from an overflow list to a deque at once, for thieves to take one by one. */
#define LP_ADOPTED_ENTRIES 32

/* Every so many picks, a thread takes old work before its own newest, so that nothing starves. */
#define LP_PICKS_PER_TURN 64

/* Stale entries that may be left in the injectors before a thread clears them out. */
#define LP_STALE_ALLOWANCE 256

/* A search lasts up to about what a sleep and a wake-up cost. Each one that fails halves the next.
 * A shortest search of 300 ns saved 6% of an idle frame's CPU time, which is within the noise. */
#define LP_LONGEST_SEARCH_NS 50000
#define LP_SHORTEST_SEARCH_NS 3000

/* In a pool with more threads than CPUs: how long a search with no CPU to spin on lasts. */
#define LP_NAP_NS 100000
#define LP_NAPS 4

/* A stream of tasks that are shorter than this is taken from the injector in batches. */
#define LP_TINY_TASK_NS 300

/* Stolen work that is shorter than this would have been done sooner by its owner. */
#define LP_PAYING_STEAL_NS 1000

/* How long a thief that is holding back leaves an entry for its owner to take back. */
#define LP_GRACE_NS 300

/* The longest back-off. Longer ones made the wavefront slower. */
#define LP_LONGEST_HOLD_NS 8000

/* Between two looks at every queue, a searcher looks this often at the injector alone. */
#define LP_LINGER_PAUSES 4

/* Without a grain, a chunk grows while it takes less than this and shrinks when it takes far
 * more. */
#define LP_CHUNK_NS 4000

/* A chunk cannot be stolen. This keeps cheap units from growing it past a costly cluster. */
#define LP_LEAST_CHUNKS_PER_THREAD 8

/* In a short loop whose first unit is this cheap, chunks grow to half a thread's part, or this many
 * units, and the clock is no longer read. On units of 150 ns, 16 beat 4 and 8. */
#define LP_CHEAP_NS (LP_CHUNK_NS / LP_SMALL_CHUNK)
#define LP_SMALL_CHUNK 16

/* A waiter spins this long before it sleeps. If nothing will wake it, it polls at this period. */
#define LP_WAIT_SPIN_NS 30000
#define LP_WAIT_POLL_NS 500000
