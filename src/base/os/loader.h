/* What the library asks of the dynamic loader. */
#pragma once

#include <stddef.h>

/* Keeps the shared object that holds this code mapped, even after dlclose, and learns
 * lp__stack_overhead. Until one call has returned, it takes the loader's lock, whose holder may be
 * calling us from a constructor. So hold no lock. */
void lp__loader_prepare(void);

/* The bytes that the C library takes out of each thread's stack, mostly for static TLS. */
size_t lp__stack_overhead(void);
