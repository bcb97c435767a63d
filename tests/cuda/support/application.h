/* The application's own CUDA code beside a manager, on whichever driver is loaded. */
#ifndef TESTS_CUDA_SUPPORT_APPLICATION_H
#define TESTS_CUDA_SUPPORT_APPLICATION_H

#include "cuda/support/rig.h"

#include <cuda.h>

/* cuda.h turns the name into the versioned symbol. */
#define QUOTED(symbol) #symbol
#define DRIVER(call) ((__typeof__(&(call)))driver_symbol(QUOTED(call)))
void *driver_symbol(const char *name);

extern CUstream own_stream;

/* Makes the device's primary context current, and creates `own_stream` in it. */
void enter_application(int device);
/* Waits for that stream, and undoes it all. */
void leave_application(void);

/* Launches a kernel of `module` in a stream of the application, with this many threads. */
void launch_natively(CUstream stream, const char *kernel, unsigned threads, void **args);

lp_task *import_stream(int device, CUstream stream);

#endif
