/* What src/cuda/ needs from the operating system. */
#pragma once

#include "base/os/thread.h"

typedef void lp__any_fn(void);

/* Opens the CUDA driver for good. On NULL, `*reason` lasts until this thread's next call. */
void *lp__driver_open(const char **reason);

/* A function that the driver exports, or NULL. */
lp__any_fn *lp__driver_function(void *driver, const char *name);

#define LP_DRIVER_BUILD_SIZE 320

/* Text that tells the build of the driver with this function from other builds, or "". */
void lp__driver_build(lp__any_fn *function, char build[LP_DRIVER_BUILD_SIZE]);

/* Lists, in ascending order, those of the `allowed` CPUs that are near the PCI device with this bus
 * id, such as "0000:3B:00.0"; or all of them, if none is known to be. The list is for lp__free, and
 * NULL if out of memory. `root` is put before the path, and is "" except in tests. */
unsigned *lp__cpus_near(const char *root, const char *bus_id, const lp__cpu_set *allowed,
                        size_t *count);

/* Bytes of physical memory, or 0 if unknown. */
size_t lp__machine_memory(void);
