/* Device and pinned memory. Call these without any lock.
 *
 * Freeing may stall a whole device, so a freed block stays as a spare one for the next allocation.
 * Spares go back when memory is short, when they pile up, or when their device is idle. */
#pragma once

#include "cuda/state.h"

/* From cuMemAlloc, from cuMemHostAlloc, or the caller's own memory for lp_cuda_pin. */
typedef enum lp__block_kind { LP_BLOCK_DEVICE, LP_BLOCK_HOST, LP_BLOCK_CALLERS } lp__block_kind;

/* Whether a copy may use this range. Memory that the manager does not know passes. */
int lp__blocks_check_device(const lp__gpu *gpu, lp_cuda_ptr address, size_t size);
int lp__blocks_check_host(lp_cuda *cuda, const void *address, size_t size, bool *pinned);
int lp__blocks_check_transfer(const lp__gpu *gpu, lp_cuda_ptr device, size_t device_size,
                              const void *host, size_t host_size, bool *pinned);
/* Refuses a range that is NULL or empty, or wraps around. */
int lp__blocks_check_span(const char *what, uint64_t base, size_t size);

/* Leaves `*out` alone if it fails. */
int lp__blocks_alloc(lp__gpu *gpu, lp__block_kind kind, size_t size, uint64_t *out);
int lp__blocks_pin(lp__gpu *gpu, void *memory, size_t size);

/* Logs, once for the manager, that the thread's error kept memory from being pinned. */
void lp__blocks_warn_unpinned(lp__gpu *gpu, const char *consequence);

/* Gives the device's spare blocks back to the driver. */
void lp__blocks_trim(lp__gpu *gpu);
/* The same, and it waits for those that other threads are just giving back. */
void lp__blocks_reclaim(lp__gpu *gpu);

/* Gives every block back. For lp_cuda_destroy, once no other thread is left. */
void lp__blocks_free_all(lp_cuda *cuda);
