#pragma once

#include <stddef.h>

typedef struct lp__digest {
    unsigned char bytes[32];
} lp__digest;

lp__digest lp__sha256(const void *bytes, size_t size);
