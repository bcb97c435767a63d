/* What the kernel says of this process's threads. It needs only libc, so that the drop-in's suites
 * can use it too. */
#ifndef TESTS_SUPPORT_ASLEEP_H
#define TESTS_SUPPORT_ASLEEP_H

#include <check.h>
#include <dirent.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A thread that waits for a CPU or for the disk is not asleep, nor is one that has just gone. */
static inline bool thread_is_asleep(long id) {
    char text[128];
    snprintf(text, sizeof text, "/proc/self/task/%ld/stat", id);
    FILE *file = fopen(text, "re");
    if (!file)
        return false;
    const char *name_end = fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL;
    fclose(file);
    return name_end && name_end[2] == 'S';
}

/* Whether every thread but the caller sleeps. One pass misses a thread that is woken behind it by
 * one that then sleeps, so several passes must agree. */
static inline bool others_are_asleep(void) {
    DIR *threads = opendir("/proc/self/task");
    if (!threads)
        ck_abort_msg("cannot list the threads");
    bool asleep = true;
    for (int pass = 0; asleep && pass < 3; pass++) {
        rewinddir(threads);
        for (const struct dirent *entry; asleep && (entry = readdir(threads));) {
            long id = strtol(entry->d_name, NULL, 10);
            asleep = id == 0 || id == gettid() || thread_is_asleep(id);
        }
    }
    closedir(threads);
    return asleep;
}

#endif
