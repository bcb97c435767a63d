#include "base/os/location.h"

#include "base/env.h"
#include "base/os/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define MAX_LINKS 40 /* as in the kernel */

/* /proc has many names for a table of descriptors. Ours is the one that lists `folder` itself. */
int lp__descriptor_at(int folder, const char *name) {
    uint64_t descriptor;
    if (!lp__take_number(&name, INT_MAX, &descriptor) || *name)
        return -1;
    char own_entry[16];
    (void)snprintf(own_entry, sizeof own_entry, "%d", folder);
    struct stat table, listed;
    bool is_ours = TEMP_FAILURE_RETRY(fstat(folder, &table)) == 0 &&
                   TEMP_FAILURE_RETRY(fstatat(folder, own_entry, &listed, 0)) == 0 &&
                   table.st_dev == listed.st_dev && table.st_ino == listed.st_ino;
    return is_ours ? (int)descriptor : -1;
}

/* Opens the longest run of folders in `path` that exists, and sets `rest` to what follows it. */
static int open_existing(lp__location *self) {
    for (char *rest = strchr(self->path, '\0');;) {
        while (rest > self->path && rest[-1] != '/')
            rest--;
        self->rest = rest;
        char first = *rest;
        *rest = '\0';
        int folder = lp__open_at(self->folder, rest > self->path ? self->path : ".",
                                 O_PATH | O_DIRECTORY, 0);
        *rest = first;
        if (folder >= 0 || errno != ENOENT || rest == self->path)
            return folder;
        while (rest > self->path && rest[-1] == '/')
            rest--;
    }
}

static bool is_in_proc(int folder) {
    struct statfs system;
    return fstatfs(folder, &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

bool lp__locate(int from, const char *path, lp__location *out) {
    if (strlen(path) >= sizeof out->path)
        return false;
    stpcpy(out->path, path);
    out->folder = from;
    out->descriptor = -1;
    for (int links = 0;; links++) {
        int folder = links <= MAX_LINKS ? open_existing(out) : -1;
        if (links)
            close(out->folder);
        if ((out->folder = folder) < 0)
            return false;
        char target[PATH_MAX];
        ssize_t length = readlinkat(folder, out->rest, target, sizeof target - 1);
        if (length < 0)
            return true;
        if (is_in_proc(folder)) {
            out->descriptor = lp__descriptor_at(folder, out->rest);
            return true;
        }
        *(char *)mempcpy(out->path, target, (size_t)length) = '\0';
    }
}
