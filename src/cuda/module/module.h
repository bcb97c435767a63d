/* Modules and their kernels. Call these without any lock, except for those that only read. */
#pragma once

#include "cuda/job.h"

const char *lp__kernel_name(const lp_cuda_kernel *kernel);
lp_cuda *lp__kernel_manager(const lp_cuda_kernel *kernel);
lp_cuda *lp__module_manager(const lp_cuda_module *module);

int lp__module_load(lp_cuda_module *module, lp__gpu *gpu);
/* Each of these loads what it needs. */
int lp__module_handle(lp_cuda_module *module, lp__gpu *gpu, lp__cu_module *out);
int lp__module_global(lp_cuda_module *module, lp__gpu *gpu, const char *name, lp_cuda_ptr *out,
                      size_t *size);
int lp__kernel_handle(lp_cuda_kernel *kernel, lp__gpu *gpu, lp__cu_function *out);

/* A launch keeps its kernel's module alive. Releasing NULL does nothing. */
void lp__kernel_retain(lp_cuda_kernel *kernel);
void lp__kernel_release(lp_cuda_kernel *kernel, size_t launches);

/* Whether the next function would make no driver call. */
bool lp__launch_is_prepared(const lp__launch *launch, const lp__gpu *gpu);
/* For the enqueuing thread: gives the function, ready for this launch, loading it if need be. */
int lp__launch_function(const lp__launch *launch, lp__gpu *gpu, lp__cu_function *out);

/* Unloads the modules that were released since the last call. */
void lp__modules_trim(lp__gpu *gpu);

/* Unloads every module. For lp_cuda_destroy, once no other thread is left. */
void lp__modules_release_all(lp_cuda *cuda);
