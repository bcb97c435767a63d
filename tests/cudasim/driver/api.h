/* The real cuda.h, with its functions exported, and the earlier forms that it hides. */
#ifndef TESTS_CUDASIM_API_H
#define TESTS_CUDASIM_API_H

#pragma GCC visibility push(default)
#include <cuda.h>

#undef cuGetProcAddress
#undef cuEventElapsedTime
CUresult cuGetProcAddress(const char *name, void **out, int version, cuuint64_t flags);
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);
#pragma GCC visibility pop

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

#endif
