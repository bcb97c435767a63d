#include "cuda/driver/system.h"

#include "base/alloc.h"
#include "base/env.h"
#include "base/os/descriptor.h"

#include <ctype.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The bare libcuda.so may be the toolkit's link stub. */
void *lp__driver_open(const char **reason) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!driver) {
        const char *error = dlerror();
        *reason = error ? error : "libcuda.so.1 cannot be opened";
    }
    return driver;
}

lp__any_fn *lp__driver_function(void *driver, const char *name) {
    void *address = dlsym(driver, name);
    lp__any_fn *function;
    memcpy(&function, &address, sizeof function);
    return function;
}

/* libcuda.so.1 is a link to a name such as libcuda.so.580.65.06. Where it is not, the size
 * helps. */
void lp__driver_build(lp__any_fn *function, char build[LP_DRIVER_BUILD_SIZE]) {
    void *address;
    memcpy(&address, &function, sizeof address);
    Dl_info library;
    struct stat status;
    char *path = dladdr(address, &library) ? realpath(library.dli_fname, NULL) : NULL;
    build[0] = '\0';
    if (path && stat(path, &status) == 0)
        (void)snprintf(build, LP_DRIVER_BUILD_SIZE, "%s of %lld bytes", strrchr(path, '/') + 1,
                       (long long)status.st_size);
    free(path);
}

/* Such as "0-15,32-47\n". */
static bool parse_cpu_list(const char *text, lp__cpu_set *out) {
    memset(out, 0, sizeof *out);
    for (;; text++) {
        uint64_t first, last;
        if (!lp__take_number(&text, LP_MAX_CPUS - 1, &first))
            return false;
        last = first;
        if (*text == '-') {
            text++;
            if (!lp__take_number(&text, LP_MAX_CPUS - 1, &last) || last < first)
                return false;
        }
        for (uint64_t cpu = first; cpu <= last; cpu++)
            out->words[cpu / 64] |= UINT64_C(1) << cpu % 64;
        if (*text != ',')
            return *text == '\n' || *text == '\0';
    }
}

/* The driver writes the numbers in upper case, some versions with a longer domain than sysfs. */
static bool cpu_list_path(char *path, size_t size, const char *root, const char *bus_id) {
    unsigned long part[4];
    for (size_t i = 0; i < 4; i++) {
        char *end;
        part[i] = strtoul(bus_id, &end, 16);
        if (!isxdigit((unsigned char)*bus_id) || *end != "::."[i])
            return false;
        bus_id = end + 1;
    }
    int length = snprintf(path, size, "%s/sys/bus/pci/devices/%04lx:%02lx:%02lx.%lx/local_cpulist",
                          root, part[0], part[1], part[2], part[3]);
    return length > 0 && (size_t)length < size;
}

static bool read_local_cpus(const char *root, const char *bus_id, lp__cpu_set *out) {
    char path[PATH_MAX];
    lp__standard_descriptors_hold();
    FILE *file = cpu_list_path(path, sizeof path, root, bus_id) ? fopen(path, "re") : NULL;
    lp__standard_descriptors_release();
    if (!file)
        return false;
    char *line = NULL;
    size_t capacity = 0;
    bool known = getline(&line, &capacity, file) > 0 && parse_cpu_list(line, out);
    free(line);
    (void)fclose(file);
    return known;
}

/* Counts the CPUs that are in both sets, and lists them unless `cpus` is NULL. */
static size_t list_common(const lp__cpu_set *a, const lp__cpu_set *b, unsigned *cpus) {
    size_t count = 0;
    for (unsigned word = 0; word < LP_MAX_CPUS / 64; word++)
        for (uint64_t bits = a->words[word] & b->words[word]; bits; bits &= bits - 1, count++)
            if (cpus)
                cpus[count] = word * 64 + (unsigned)__builtin_ctzll(bits);
    return count;
}

unsigned *lp__cpus_near(const char *root, const char *bus_id, const lp__cpu_set *allowed,
                        size_t *count) {
    lp__cpu_set near;
    if (!read_local_cpus(root, bus_id, &near) || list_common(&near, allowed, NULL) == 0)
        near = *allowed;
    *count = list_common(&near, allowed, NULL);
    unsigned *cpus = lp__alloc(*count * sizeof *cpus);
    if (cpus)
        list_common(&near, allowed, cpus);
    return cpus;
}

size_t lp__machine_memory(void) {
    long pages = sysconf(_SC_PHYS_PAGES);
    long page_size = sysconf(_SC_PAGESIZE);
    return pages > 0 && page_size > 0 ? (size_t)pages * (size_t)page_size : 0;
}
