/* All that src/io/ needs from the operating system's files. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* A file's contents are a list of these. */
typedef struct lp__file_segment {
    struct lp__file_segment *next;
    const char *bytes;
    size_t size;
    size_t offset; /* in the file */
} lp__file_segment;

/* A file with no name, near the target, that takes the bytes before it is their turn. */
typedef struct lp__draft {
    int file; /* -1 if there is none */
    /* What it was created as, and in which folder. If that still suits the target in the end, it
     * replaces the target. Otherwise it is copied. */
    bool can_be_linked;
    mode_t mode;
    dev_t device;
    ino_t folder;
} lp__draft;

typedef struct lp__file_job {
    int folder;       /* from which a relative path starts, or -1 */
    const char *path; /* of any length */
    const lp__file_segment *segments;
    const lp__draft *draft; /* NULL, or open: then it has all the bytes but the segments */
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

/* Opens a draft for the job. There is none if the target is not a regular file, or on any failure,
 * which lp__file_write will meet again if it lasts. */
lp__draft lp__draft_open(const lp__file_job *job);

/* Writes the job's segments to its draft, and leaves the target alone. */
lp__file_error lp__draft_write(const lp__file_job *job);
