/* The steps of libpool.c that are in C++, which inlines a comparison as the peers do. */
#ifndef BENCH_LIBPOOL_ALGORITHMS_H
#define BENCH_LIBPOOL_ALGORITHMS_H

#include <pool/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

void sort_keys(lp_pool *pool);
void scan_keys(lp_pool *pool);

#ifdef __cplusplus
}
#endif

#endif
