/* Reading the kernel's text files line by line. In a young process, the first use of stdio and
 * malloc would cost more than the system calls. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define LP_LONGEST_LINE 8191

typedef struct lp__lines {
    int file;
    size_t begin, end; /* of the bytes that are read but not yet returned */
    char buffer[LP_LONGEST_LINE + 1];
} lp__lines;

/* Opens `name` in a folder. After true, call lp__lines_close. */
bool lp__lines_open(lp__lines *lines, const char *folder, const char *name);
void lp__lines_close(lp__lines *lines);

/* The next line without its newline, or NULL. It lasts until the next call. Longer lines than
 * LP_LONGEST_LINE are passed over. */
char *lp__lines_next(lp__lines *lines);
