/* A write's path: checking it, pinning it down at submission, and the keys that order it. Nothing
 * here needs the lock, and all but the first two must be called without it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* 0, LP_ERR_LIMIT, or LP_ERR_INVALID if the last part of the path could not be a file's name. */
int lp__path_check(const char *path);

/* Its last `size` bytes at most, from the start of a UTF-8 character. */
const char *lp__path_end(const char *path, size_t size);

/* Two paths name one file if they have any key in common. No one key would do: the folder's
 * identity is unknown until the folder exists, and the real path differs between two mounts of
 * it. */
enum { LP_KEY_SPELLING, LP_KEY_IDENTITY, LP_KEY_REAL_PATH, LP_PATH_KEYS };

typedef struct lp__path {
    char *keys[LP_PATH_KEYS]; /* NULL if unknown; the spelling is absolute, without "." parts */
    bool lacks_folder;

    /* If no absolute path reaches the working directory, or it is a recorded one: that folder, and
     * the spelling from there. */
    struct lp__anchor *anchor;
    const char *relative;
} lp__path;

/* The working directory as it was at some time. It starts zeroed. */
typedef struct lp__folder {
    char *spelling;
    struct lp__anchor *anchor;
    int error; /* the errno, if it was unknown */
} lp__folder;

/* Both return 0, LP_ERR_MEMORY, or LP_ERR_IO with errno set. Free `out` in any case. A relative
 * path starts from `from`, or with NULL from the working directory. */
int lp__folder_read(lp__folder *out);
int lp__path_read(lp__path *out, const char *given, const lp__folder *from);
void lp__folder_free(lp__folder *folder);
void lp__path_free(lp__path *path);

/* The descriptor from which `relative` starts. */
int lp__anchor_folder(const struct lp__anchor *anchor);
