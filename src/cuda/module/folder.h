/* What the module cache needs from the operating system: a folder of files that any number of
 * processes read, replace and remove with no lock. A failure is only ever a miss. */
#pragma once

#include "base/env.h"

#include <stdbool.h>
#include <stddef.h>

#define LP_CACHE_NAME_LENGTH 64 /* a name is this many lower-case hexadecimal digits */

/* Where the folder may be, best first; "" where there is no such place. */
typedef struct lp__cache_places {
    char chosen[LP_ENV_PATH_SIZE], home[LP_ENV_PATH_SIZE], temporary[LP_ENV_PATH_SIZE];
} lp__cache_places;

/* Whether LP_CACHE_DIR names a folder, which turns the cache on. */
bool lp__cache_folder_is_chosen(void);
void lp__cache_places_read(lp__cache_places *out);

/* Opens the first place that will do, creating it if need be, or gives -1. `*refusal` gets the
 * errno for which the chosen place was passed over, or 0. */
int lp__cache_folder_open(const lp__cache_places *places, int *refusal);
void lp__cache_folder_close(int folder); /* -1 is ignored */

/* The file's contents, for lp__free, and it counts as used now. NULL if it is missing, is larger
 * than `cap`, or could be another user's work. */
char *lp__cache_file_read(int folder, const char *name, uint64_t cap, size_t *size);

/* Replaces the file in one step or not at all, and removes the least recently used ones that do not
 * fit in `cap` bytes with it. */
void lp__cache_file_write(int folder, const char *name, const char *bytes, size_t size,
                          uint64_t cap);
