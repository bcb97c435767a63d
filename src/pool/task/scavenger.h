/* The scavenger returns the memory of a burst of tasks to the system. It is a thread of its own,
 * because handles may be released long after the workers have gone to sleep, or while all of them
 * are busy. The first burst starts it. */
#pragma once

/* Call it after a size class has mapped a block that is not its first. */
void lp__scavenger_note_block(void);

/* Under the control lock. The thread may run from the first worker's start until no pool is left.
 */
void lp__scavenger_allow(void);
void lp__scavenger_stop(void);
void lp__scavenger_forked(void);
