/* What the simulator's own tests share: two devices, each with two streams and some memory. */
#ifndef TESTS_CUDASIM_SELFTEST_RIG_H
#define TESTS_CUDASIM_SELFTEST_RIG_H

#include "cudasim/cudasim.h"
#include "cudasim/images.h"
#include "support/suite.h"

#include <cuda.h>

#define OK(call) ck_assert_int_eq((call), CUDA_SUCCESS)
#define GIVES(result, call) ck_assert_int_eq((call), (result))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

enum { WORDS = 64, BYTES = 4 * WORDS, ALL = CUDASIM_ALL };

CUDASIM_IMAGES(kernels);

extern struct gpu {
    CUcontext context;
    CUstream a, b;
    CUevent event;
    CUmodule module;
    CUdeviceptr memory;
} gpu[2];
extern uint32_t *pinned; /* portable, and owned by device 0 */

void configure(const char *settings); /* only resets */
void start(const char *settings);     /* also fills in the above, and makes device 0 current */
void finish(void);                    /* frees it all, and asserts that nothing was amiss */
void use(int device);

CUfunction kernel(const char *name); /* on the current device */
CUresult launch(CUstream stream, const char *name, void **params);
CUresult iota(CUstream stream, CUdeviceptr out, uint32_t count, uint32_t first);
CUresult await_gate(CUstream stream, int number);
CUresult crash(CUstream stream);
void order(CUstream first, CUevent event, CUstream second);
CUgraphExec instantiate(CUgraph graph); /* destroys the graph */
void run_once(CUgraph graph);           /* likewise; in device 0's stream `a`, and waits */
uint32_t first_word(void);              /* of device 0's memory, after its stream `a` */

/* Asserts that there is a violation and that all are of this rule, then clears them. */
void expect_violation(const char *rule);
void expect_clean(void);

void add_process_tests(TCase *tests);
void add_order_tests(TCase *tests);
void add_memory_tests(TCase *tests);
void add_kernel_tests(TCase *tests);
void add_fault_tests(TCase *tests);
void add_graph_tests(TCase *tests);
void add_capture_tests(TCase *tests);

#endif
