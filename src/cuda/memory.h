/* Device and pinned memory. Call these without any lock. */
#pragma once

#include "cuda/manager.h"

/* Whether a copy may use this range. Memory that the manager does not know passes. */
int lp__blocks_check_device(const lp__gpu *gpu, lp_cuda_ptr address, size_t size);
int lp__blocks_check_host(lp_cuda *cuda, const void *address, size_t size, bool *pinned);

/* Pinned memory that lasts as long as the manager. */
int lp__blocks_alloc_staging(lp__gpu *gpu, size_t size, void **out);

/* Logs, once for the manager, that the thread's error kept memory from being pinned. */
void lp__blocks_warn_unpinned(lp__gpu *gpu, const char *consequence);

/* Gives the device's spare blocks back to the driver. */
void lp__blocks_tidy(lp__gpu *gpu);

/* Gives every block back. For lp_cuda_destroy, once no other thread is left. */
void lp__blocks_free_all(lp_cuda *cuda);
