/* The one reader of LP_ environment variables. */
#ifndef LP_POOL_ENV_H
#define LP_POOL_ENV_H

#include <stdint.h>

/* The variable's value as a count from 1 to `max`, or 0 if it is unset. Spaces, a leading +, a
 * trailing CR and letter case do not matter; empty, 0 and "auto" mean unset. Anything else also
 * gives 0, and one warning for each variable in the life of the process, so hold no lock. */
uint64_t lp__env_count(const char *name, uint64_t max);

#endif
