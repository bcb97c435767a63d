#include "base/os/place.h"

#include "base/env.h"
#include "base/os/descriptor.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LAST_CACHE_INDEX 4 /* two at level 1, and then levels 2 to 4 */

/* Leaves `*out` alone unless the file starts with a number. */
static bool read_first_number(int folder, const char *name, uint64_t *out) {
    int file = lp__open_at(folder, name, O_RDONLY, 0);
    if (file < 0)
        return false;
    char text[16] = "";
    const char *digits = text;
    uint64_t number;
    bool known =
        read(file, text, sizeof text - 1) > 0 && lp__take_number(&digits, INT_MAX, &number);
    close(file);
    if (known)
        *out = number;
    return known;
}

/* A CPU's folder has a link named after its node. opendir would need malloc, and glibc wraps
 * getdents64 only since 2.30. */
static uint64_t find_node(int folder) {
    _Alignas(struct dirent64) char entries[2048];
    for (ssize_t size; (size = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;) {
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            const char *digits = entry->d_name + strlen("node");
            uint64_t node;
            if (strncmp(entry->d_name, "node", 4) == 0 && lp__take_number(&digits, INT_MAX, &node))
                return node;
            at += entry->d_reclen;
        }
    }
    return 0;
}

uint32_t lp__place_read(const char *root, unsigned cpu) {
    char path[256];
    (void)snprintf(path, sizeof path, "%s/sys/devices/system/cpu/cpu%u", root, cpu);
    int folder = lp__open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0);
    if (folder < 0)
        return 0;
    uint64_t package = 0, cache = 0, node = find_node(folder);
    read_first_number(folder, "topology/physical_package_id", &package);
    for (int index = LAST_CACHE_INDEX; index >= 0; index--) {
        (void)snprintf(path, sizeof path, "cache/index%d/shared_cpu_list", index);
        if (read_first_number(folder, path, &cache))
            break;
    }
    close(folder);
    return lp__place((unsigned)package, (unsigned)node, (unsigned)cache);
}
