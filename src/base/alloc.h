/* General memory: aligned to a cache line, from jemalloc if the host has it, and NULL if out. */
#pragma once

#include <stddef.h>

void *lp__alloc(size_t size);
void *lp__alloc_zeroed(size_t size);
void lp__free(void *memory);
