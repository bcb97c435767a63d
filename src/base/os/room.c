#include "base/os/room.h"

#include "base/os/lines.h"
#include "base/os/loader.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

/* The address space that glibc reserves for a thread when it first calls malloc. */
#define ARENA_SIZE ((size_t)64 << 20)

enum { STATM_SIZE = 0, STATM_DATA = 5 };

/* 0 if it is unknown. */
static size_t bytes_in_use(int statm_field) {
    lp__lines file;
    if (!lp__lines_open(&file, "/proc/self", "statm"))
        return 0;
    char *rest = lp__lines_next(&file);
    lp__lines_close(&file);
    size_t pages = 0;
    for (int field = 0; rest && field <= statm_field; field++)
        pages = strtoul(rest, &rest, 10);
    return pages * (size_t)sysconf(_SC_PAGESIZE);
}

static size_t room_under(struct rlimit limit, int statm_field, size_t bytes_a_thread) {
    if (limit.rlim_cur == RLIM_INFINITY)
        return SIZE_MAX;
    size_t used = bytes_in_use(statm_field);
    return limit.rlim_cur > used ? (limit.rlim_cur - used) / 2 / bytes_a_thread : 0;
}

size_t lp__room_for_threads(size_t stack_size) {
    struct rlimit space, data;
    if (getrlimit(RLIMIT_AS, &space) != 0 || getrlimit(RLIMIT_DATA, &data) != 0)
        return SIZE_MAX;
    stack_size += lp__stack_overhead();
    size_t by_space = room_under(space, STATM_SIZE, stack_size + ARENA_SIZE);
    size_t by_data = room_under(data, STATM_DATA, stack_size);
    return by_space < by_data ? by_space : by_data;
}
