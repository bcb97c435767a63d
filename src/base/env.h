/* The one reader of LP_ environment variables. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The variable's value as a count from 1 to `max`, or 0 if it is unset. Spaces, a leading +, a
 * trailing CR and letter case do not matter; empty, 0 and "auto" mean unset. Anything else also
 * gives 0, and one warning for each variable in the life of the process, so hold no lock. */
uint64_t lp__env_count(const char *name, uint64_t max);

#define LP_ENV_PATH_SIZE 4097 /* a longer path is cut, and still too long to open */

/* Whether it has a value other than spaces or "auto". */
bool lp__env_is_set(const char *name);

/* Whether the value is a word such as "off", "false" or "no", in any letter case. */
bool lp__env_is_off(const char *name);

/* Copies the variable's value without the spaces around it. False if it is empty, 0, "auto" or off.
 * Also false for a word such as "on" or 1, which is no file's name; that gives one warning. */
bool lp__env_path(const char *name, char path[LP_ENV_PATH_SIZE]);

/* Reads decimal digits and moves `*text` past them. False if there are none, or if above `max`. */
bool lp__take_number(const char **text, uint64_t max, uint64_t *out);
