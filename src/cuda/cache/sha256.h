#ifndef LP_CUDA_CACHE_SHA256_H
#define LP_CUDA_CACHE_SHA256_H

#include <stddef.h>

typedef struct lp__digest {
    unsigned char bytes[32];
} lp__digest;

lp__digest lp__sha256(const void *bytes, size_t size);

#endif
