/* Every tuned constant of the scheduler, with what set it. Times are those of lp__rough_ns. The
 * workloads are those of `make bench`, on 2 real cores or, where it says so, on modelled ones. */
#pragma once

/* ---- Queues and fairness ---- */

/* Entries that move from an overflow list to a deque at once, for thieves to take one by one. */
#define LP_ADOPTED_ENTRIES 32

/* A thread takes old work before its own newest after so many picks, or fewer if they take longer
 * than so much time. */
#define LP_PICKS_PER_TURN 64
#define LP_TURN_NS 1000000

/* Half of a join is announced to sleepers only if its deque then holds no more entries than this.
 * Thieves would have to take all the older ones within one store's delay for it to be missed. */
#define LP_ANNOUNCED_HALVES 2

/* Stale entries that may be left in the injectors before a thread clears them out. */
#define LP_STALE_ALLOWANCE 256

/* Members of a group that a thread counts in, or reports as finished, at once. */
#define LP_CREDIT_BATCH 64

/* An external thread asks for its CPU on one visit in so many; asking is 3% of a tiny loop. */
#define LP_VISITS_PER_PLACE 16

/* ---- Searching and sleeping ---- */

/* A search lasts up to about what a sleep and a wake-up cost. Each one that fails halves the next.
 * A shortest search of 300 ns saved 6% of an idle frame's CPU time, which is within the noise. */
#define LP_LONGEST_SEARCH_NS 50000
#define LP_SHORTEST_SEARCH_NS 3000

/* Sleepers that one thread wakes. A wake call costs its caller far less than the sleeper needs to
 * start, so a wide tree is the quickest; but a loop that turns out short pays for each call. */
#define LP_WAKE_FAN_OUT 4

/* In a pool with more threads than CPUs: how long a search with no CPU to spin on lasts. */
#define LP_NAP_NS 100000
#define LP_NAPS 4

/* The threads that a thief probes in one round, which is about the misses that a core overlaps, and
 * the longest pause between two rounds, for each probe. */
#define LP_PROBES 8
#define LP_PROBE_GAP_NS 125

/* Stolen work that is shorter than this would have been done sooner by its owner. */
#define LP_PAYING_STEAL_NS 1000

/* How long a thief that is holding back leaves an entry for its owner to take back. */
#define LP_GRACE_NS 300

/* A stream of tasks that are shorter than this is taken from the injector in batches. */
#define LP_TINY_TASK_NS 300

/* An injector that a stream of tasks goes through is left alone for this long. With 64 modelled
 * cores, that took a quarter off the time to submit a group. */
#define LP_STREAM_HOLD_NS 1500

/* The longest back-off. Longer ones made the wavefront slower, and prefetching its parents,
 * children or records several tasks ahead gained nothing. */
#define LP_LONGEST_HOLD_NS 8000

/* ---- Loops ---- */

/* Without a grain, a chunk grows while it takes less than this, and shrinks when it takes far
 * more. */
#define LP_CHUNK_NS 2000

/* After so many chunks that were too slow to grow, one of twice the size shows whether the time
 * goes to the call itself. If so, a chunk grows until it takes as long as LP_CALLS_PER_CHUNK empty
 * calls. Slower chunks than LP_DEAREST_CALL_NS get no trial. These are bounds, not measurements: a
 * wrong verdict costs about 2% of the time spent before it, and aims at no chunk of over 1 ms. */
#define LP_CHUNKS_PER_TRIAL 1024
#define LP_CALLS_PER_CHUNK 4
#define LP_DEAREST_CALL_NS 50000

/* A chunk is at most one part in so many of a thread's blocks. In a short loop, where claiming
 * would then cost more than trivial units do, it may still grow to LP_SMALL_CHUNK blocks, but to no
 * more than one part in that many of the loop. */
#define LP_CHUNKS_PER_THREAD 4
#define LP_SMALL_CHUNK 8

/* Quick small chunks between two readings of the clock, each of which costs as much as a claim. */
#define LP_UNTIMED_CHUNKS 16

/* A loop is dealt out to spinning workers if it has more work left than this, plus so much for each
 * range slot. On 16 to 128 modelled cores, that is about what dealing and counting off cost. */
#define LP_DEALING_NS 1500
#define LP_DEALING_SLOT_NS 25

/* The same if most workers are asleep: a shorter loop would end before they came. */
#define LP_WAKING_NS 20000

/* How long a thread must have run a loop to know its pace: alone, and once it is dealt out. */
#define LP_SAMPLE_NS 1000
#define LP_LONG_SHARE_NS 3000

/* The loops whose length a thread remembers, and the most runs for which it trusts a
 * measurement. */
#define LP_REMEMBERED_LOOPS 8
#define LP_MOST_TRUST 64

/* ---- Waiting ---- */

/* A waiter spins this long before it sleeps. If nothing will wake it, it polls at this period. */
#define LP_WAIT_SPIN_NS 30000
#define LP_WAIT_POLL_NS 500000

/* A waiter that polls a device instead of sleeping takes a sleeper's full look this often. That
 * costs some system calls, so short waits take none. */
#define LP_LONGEST_POLLING_NS 2000000

/* What is stolen back may be detached, wait, and steal back its own successor, without end. No wait
 * needs stealing back to finish, so a cap bounds the stack and costs only some help. */
#define LP_MOST_STOLEN_BACK 16

/* A spinning waiter follows what the awaited run waits for on one attempt in so many. A thread that
 * ends an activity spins so often for its followers, and then naps. */
#define LP_ATTEMPTS_PER_FOLLOW 4
#define LP_SPINS_FOR_FOLLOWERS 200

/* The goals that a waiter keeps even if another waiter has them too. */
#define LP_SMALL_WALK 1024

/* It takes the others back if the pool is short of threads and no large walk gets on for so long.
 */
#define LP_LONGEST_STALL_NS 250000000

/* The dependants of its own task that a waiter looks at to rule out that it waits for itself. */
#define LP_DEPENDANTS_CHECKED 256

/* A waiter whose look at its goals took longer than this, and who was woken for nothing, rests for
 * so many times as long before the next. */
#define LP_COSTLY_LOOK_NS 20000
#define LP_REST_FACTOR 32

/* ---- Spares; these times are exact ---- */

#define LP_DEFAULT_SPARES 256

/* A wait lends its place only after sleeping this long, so that short waits start no thread. */
#define LP_LEND_AFTER_NS 500000
#define LP_SPARE_IDLE_NS 2000000000

/* A rescuer's period doubles while the pool is running. It leaves when no work has been ready for
 * the last of these. */
#define LP_RESCUE_PERIOD_NS 2000000
#define LP_LONGEST_RESCUE_PERIOD_NS 32000000
#define LP_RESCUE_LINGER_NS 50000000

/* A look reads a file for each thread. Up to the longest period, the rescuer then rests so many
 * times as long, so that it takes little of a CPU in a wide pool. */
#define LP_CENSUS_REST_FACTOR 10

/* The longest that nested background work stands still at a time. */
#define LP_LONGEST_PAUSE_NS 50000000

/* ---- Plans ---- */

/* A strand hands half of its edges to another while it has more than this, so that a wide fan-out
 * spreads as a tree. */
#define LP_STRAND_EDGES 4

/* A strand returns to the scheduler after this long, as ordinary tasks do after each one. It looks
 * at the clock after its first two steps, and then after every so many, since a look costs as much
 * as a step.
 */
#define LP_STRAND_NS 50000
#define LP_STEPS_PER_CLOCK 4
