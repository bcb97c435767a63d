/* The module cache: what the JIT compiler made, in the manager's memory and on disk. */
#pragma once

#include "cuda/driver/driver.h"

typedef struct lp__cache lp__cache;

/* Reads the environment, and touches no file yet. NULL if out of memory. */
lp__cache *lp__cache_create(const lp__cu_driver *driver);
void lp__cache_destroy(lp__cache *cache); /* NULL is ignored */

/* Loads a module into the current context, whose device has this capability. A NUL must follow the
 * image. False if the image needs no compiling or the cache cannot help: then load it directly,
 * which also tells what is wrong with it. Otherwise `*result` is that of cuModuleLoadDataEx. */
bool lp__cache_load(lp__cache *cache, const char *image, size_t size, int capability,
                    lp__cu_module *out, lp__cu_result *result);
