/* Memory straight from the system. A mapping is NULL if memory is out. */
#pragma once

#include <stddef.h>

void *lp__map(size_t size);

/* Aligned to its size, which is a power of two. */
void *lp__pages_map(size_t size);

/* Gives back either kind of mapping. */
void lp__pages_unmap(void *pages, size_t size);
