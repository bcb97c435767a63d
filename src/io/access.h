/* Who may use a file that replaces another: nobody who could not use the old one. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

typedef struct lp__old_file {
    const struct stat *status;
    int folder;
    const char *name; /* in that folder */
    const char *path; /* another route to it, for a system without /proc */
} lp__old_file;

/* Gives `file` the old one's mode and ACL, and its owner and group as far as the process may. What
 * cannot be kept makes the mode stricter. False sets errno. */
bool lp__access_copy(int file, const lp__old_file *old);
