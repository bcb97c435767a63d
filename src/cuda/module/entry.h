/* A cache entry is a header and a cubin. docs/gpus.md gives the format. */
#pragma once

#include "cuda/module/sha256.h"

#include <stdbool.h>

enum { LP_ENTRY_VERSION = 1, LP_ENTRY_HEADER = 96 };

/* Writes the header before the cubin. `size` counts both. */
void lp__entry_seal(char *entry, size_t size, const lp__digest *key);

/* Whether these bytes, which may be any, are an undamaged entry for this key. */
bool lp__entry_is_valid(const char *entry, size_t size, const lp__digest *key);
