#pragma once

#include <stdint.h>

/* The tightest CPU quota on this process, rounded up to whole CPUs, or 0 for none. `root` is put
 * before every path, and is "" except in tests. */
unsigned lp__cpu_quota(const char *root);

/* Likewise the tightest limit on its memory, in bytes. */
uint64_t lp__memory_quota(const char *root);
