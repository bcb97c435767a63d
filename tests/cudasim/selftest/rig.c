#include "rig.h"

#include <string.h>

struct gpu gpu[2];
uint32_t *pinned;

void configure(const char *settings) {
    cudasim_config config = {.devices = 2};
    ck_assert(cudasim_parse(&config, settings));
    cudasim_reset(&config);
}

void use(int device) {
    OK(cuCtxSetCurrent(gpu[device].context));
}

void start(const char *settings) {
    configure(settings);
    OK(cuInit(0));
    for (int i = 1; i >= 0; i--) {
        OK(cuDevicePrimaryCtxRetain(&gpu[i].context, i));
        use(i);
        OK(cuStreamCreate(&gpu[i].a, CU_STREAM_NON_BLOCKING));
        OK(cuStreamCreate(&gpu[i].b, CU_STREAM_NON_BLOCKING));
        OK(cuEventCreate(&gpu[i].event, CU_EVENT_DISABLE_TIMING));
        OK(cuModuleLoadData(&gpu[i].module, kernels_fatbin));
        OK(cuMemAlloc(&gpu[i].memory, BYTES));
    }
    OK(cuMemHostAlloc((void **)&pinned, BYTES, CU_MEMHOSTALLOC_PORTABLE));
}

void finish(void) {
    cudasim_release(ALL);
    for (int i = 0; i < 2; i++) {
        OK(cuStreamSynchronize(gpu[i].a));
        OK(cuStreamSynchronize(gpu[i].b));
    }
    OK(cuMemFreeHost(pinned));
    for (int i = 0; i < 2; i++) {
        use(i);
        OK(cuMemFree(gpu[i].memory));
        OK(cuModuleUnload(gpu[i].module));
        OK(cuEventDestroy(gpu[i].event));
        OK(cuStreamDestroy(gpu[i].a));
        OK(cuStreamDestroy(gpu[i].b));
        OK(cuDevicePrimaryCtxRelease(i));
    }
    expect_clean();
    ck_assert_str_eq(cudasim_leaks(), "");
}

CUfunction kernel(const char *name) {
    CUdevice device;
    CUfunction function;
    OK(cuCtxGetDevice(&device));
    OK(cuModuleGetFunction(&function, gpu[device].module, name));
    return function;
}

CUresult launch(CUstream stream, const char *name, void **params) {
    return cuLaunchKernel(kernel(name), 2, 1, 1, WORDS / 2, 1, 1, 0, stream, params, NULL);
}

CUresult iota(CUstream stream, CUdeviceptr out, uint32_t count, uint32_t first) {
    return launch(stream, "iota", (void *[]){&out, &count, &first});
}

CUresult await_gate(CUstream stream, int number) {
    return launch(stream, "gate", (void *[]){&number});
}

CUresult crash(CUstream stream) {
    return launch(stream, "poke", (void *[]){&(CUdeviceptr){0}});
}

void order(CUstream first, CUevent event, CUstream second) {
    OK(cuEventRecord(event, first));
    OK(cuStreamWaitEvent(second, event, 0));
}

CUgraphExec instantiate(CUgraph graph) {
    CUgraphExec executable;
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    return executable;
}

void run_once(CUgraph graph) {
    CUgraphExec executable = instantiate(graph);
    OK(cuGraphLaunch(executable, gpu[0].a));
    OK(cuStreamSynchronize(gpu[0].a));
    OK(cuGraphExecDestroy(executable));
}

uint32_t first_word(void) {
    OK(cuMemcpyDtoHAsync(pinned, gpu[0].memory, 4, gpu[0].a));
    OK(cuStreamSynchronize(gpu[0].a));
    return pinned[0];
}

void expect_violation(const char *rule) {
    const char *line = cudasim_violations();
    ck_assert_msg(*line, "no violation of \"%s\"", rule);
    for (; *line; line = strchr(line, '\n') + 1)
        ck_assert_msg(strncmp(line, rule, strlen(rule)) == 0, "not \"%s\": %s", rule, line);
    cudasim_clear_violations();
}

void expect_clean(void) {
    ck_assert_str_eq(cudasim_violations(), "");
}

Suite *test_suite(void) {
    Suite *suite = suite_create("simulated driver");
    TCase *tests = tcase_create("rules");
    add_process_tests(tests);
    add_order_tests(tests);
    add_memory_tests(tests);
    add_kernel_tests(tests);
    add_fault_tests(tests);
    add_graph_tests(tests);
    add_capture_tests(tests);
    suite_add_tcase(suite, tests);
    return suite;
}
