/* All that src/io/ needs from the operating system's files. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A file's contents are a list of these. */
typedef struct lp__file_segment {
    struct lp__file_segment *next;
    const char *bytes;
    size_t size;
} lp__file_segment;

typedef struct lp__file_job {
    int folder;       /* from which a relative path starts, or -1 */
    const char *path; /* of any length */
    const lp__file_segment *segments;
    bool durable;
    bool make_folders;

    /* Called after each step forward, and every few milliseconds while `blocked` on the other end
     * of a FIFO or a device. False gives the job up. */
    bool (*progress)(void *context, bool blocked);
    /* Gets the descriptor of a FIFO or a device once it is open, and -1 before it is closed. */
    void (*note_stream)(void *context, int descriptor);
    void *context;
} lp__file_job;

typedef struct lp__file_error {
    int code;         /* an errno, or 0 */
    const char *step; /* what could not be done, such as "rename" */
} lp__file_error;

/* Replaces a regular file in one step, or writes into anything else. A failure leaves the old file
 * and no temporary one, unless only the last sync of a durable job failed. */
lp__file_error lp__file_write(const lp__file_job *job);
