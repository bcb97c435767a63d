/* Where a path leads, whichever way it is spelled. */
#pragma once

#include <limits.h>
#include <stdbool.h>

typedef struct lp__location {
    int folder;       /* the last one on the way that exists; the caller closes it */
    const char *rest; /* from there: a name, after any folders that are missing */
    int descriptor;   /* what lp__descriptor_at says of it */
    char path[PATH_MAX];
} lp__location;

/* Follows symlinks, also a last one and one that dangles. False if the way is barred. A relative
 * path starts from the folder `from`, which may be AT_FDCWD. */
bool lp__locate(int from, const char *path, lp__location *out);

/* The process's descriptor for which `name`, a link in a folder of /proc, stands; or -1. */
int lp__descriptor_at(int folder, const char *name);
