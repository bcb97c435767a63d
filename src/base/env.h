/* The one reader of LP_ environment variables. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The variable's value as a count from 1 to `max`, or 0 if it is unset. Spaces, a leading +, a
 * trailing CR and letter case do not matter; empty, 0 and "auto" mean unset. Anything else also
 * gives 0, and one warning for each variable in the life of the process, so hold no lock. */
uint64_t lp__env_count(const char *name, uint64_t max);

#define LP_ENV_PATH_SIZE 4097 /* a longer path is cut, and still too long to open */

/* Copies the variable's value without the spaces around it. False if it is empty, 0 or "auto". */
bool lp__env_path(const char *name, char path[LP_ENV_PATH_SIZE]);

/* Reads decimal digits and moves `*text` past them. False if there are none, or if above `max`. */
bool lp__take_number(const char **text, uint64_t max, uint64_t *out);
