/* Work of a shape that small random steps would seldom make. Scenarios and programs share it. Each
 * call waits only for tasks of its own, so it may be made anywhere, also inside a task. */
#ifndef STRESS_WORKLOADS_H
#define STRESS_WORKLOADS_H

#include "stress/round.h"

/* Runs one loop several times. It is long enough to be dealt out, and to be remembered as such. */
void repeat_long_loop(test_pool *pool, rng *random);

/* Nests long loops of one kind, until more are unfinished than there are workshares for them. */
void nest_long_loops(test_pool *pool, rng *random);

/* Waits for a group of about `size` members, most of which other members submit without a handle.
 */
void grow_group(test_pool *pool, unsigned size, rng *random);

#endif
