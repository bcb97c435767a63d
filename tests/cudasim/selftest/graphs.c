/* Graphs: building, launching and updating them, and their races. */
#include "rig.h"

#include <cudaTypedefs.h>
#include <stdio.h>
#include <string.h>

static CUgraph new_graph(void) {
    CUgraph graph;
    OK(cuGraphCreate(&graph, 0));
    return graph;
}

static CUDA_KERNEL_NODE_PARAMS node_of(const char *name, void **params) {
    return (CUDA_KERNEL_NODE_PARAMS){kernel(name), 1, 1, 1, WORDS, 1, 1, .kernelParams = params};
}

static CUgraphNode add_kernel(CUgraph graph, CUgraphNode parent, const char *name, void **params) {
    CUgraphNode node;
    CUDA_KERNEL_NODE_PARAMS about = node_of(name, params);
    OK(cuGraphAddKernelNode(&node, graph, &parent, parent != NULL, &about));
    return node;
}

/* Each word becomes word * factor + term. */
static CUgraphNode add_affine(CUgraph graph, CUgraphNode parent, uint32_t factor, uint32_t term) {
    uint32_t count = WORDS;
    return add_kernel(graph, parent, "affine",
                      (void *[]){&gpu[0].memory, &gpu[0].memory, &count, &factor, &term});
}

static CUgraphNode add_fill(CUgraph graph, CUgraphNode parent, unsigned value, size_t words) {
    CUgraphNode node;
    CUDA_MEMSET_NODE_PARAMS fill = {gpu[0].memory, 0, value, 4, words, 1};
    OK(cuGraphAddMemsetNode(&node, graph, &parent, parent != NULL, &fill, gpu[0].context));
    return node;
}

static CUDA_MEMCPY3D download(CUdeviceptr from) {
    return (CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                           .srcDevice = from,
                           .dstMemoryType = CU_MEMORYTYPE_HOST,
                           .dstHost = pinned,
                           .WidthInBytes = BYTES,
                           .Height = 1,
                           .Depth = 1};
}

static CUgraphNode add_download(CUgraph graph, CUgraphNode parent) {
    CUgraphNode node;
    CUDA_MEMCPY3D copy = download(gpu[0].memory);
    OK(cuGraphAddMemcpyNode(&node, graph, &parent, parent != NULL, &copy, gpu[0].context));
    return node;
}

START_TEST(every_kind_of_node_runs_in_order_under_every_switch) {
    for (int seed = 0; seed < 30; seed++) {
        char settings[32];
        snprintf(settings, sizeof settings, "shuffle=%d", seed);
        start(settings);
        CUgraph graph = new_graph(), child = new_graph();
        add_affine(child, add_affine(child, NULL, 2, 0), 1, 1);
        CUgraphNode ends[2] = {add_fill(graph, NULL, 5, WORDS)}, join;
        OK(cuGraphAddChildGraphNode(&ends[0], graph, (CUgraphNode[]){ends[0]}, 1, child));
        add_affine(child, NULL, 0, 0); /* too late: it was cloned */
        OK(cuGraphDestroy(child));
        ends[1] = add_kernel(graph, NULL, "nothing", NULL);
        OK(cuGraphAddEmptyNode(&join, graph, ends, 2));
        add_download(graph, add_affine(graph, join, 3, 0));
        CUgraphExec executable = instantiate(graph);
        for (int run = 0; run < 3; run++)
            OK(cuGraphLaunch(executable, run % 2 ? gpu[0].b : gpu[0].a));
        OK(cuGraphExecDestroy(executable));
        OK(cuStreamSynchronize(gpu[0].a));
        ck_assert_uint_eq(pinned[WORDS - 1], 33);
        cudasim_stats stats = cudasim_get_stats(ALL);
        ck_assert(stats.kernels == 12 && stats.downloads == 3);
        ck_assert(cudasim_calls("cuGraphLaunch") == 3 && cudasim_calls("cuLaunchKernel") == 0);
        finish();
    }
}
END_TEST

START_TEST(only_edges_order_the_nodes_of_a_launch) {
    int seen = 0;
    for (int seed = 0; seed < 20; seed++) {
        char settings[32];
        snprintf(settings, sizeof settings, "seed=%d", seed);
        start(settings);
        CUgraph graph = new_graph();
        CUgraphNode root = add_kernel(graph, NULL, "nothing", NULL);
        CUgraphNode between = add_kernel(graph, add_fill(graph, root, 1, WORDS), "nothing", NULL);
        add_fill(graph, _i ? between : root, 2, WORDS);
        run_once(graph);
        seen |= (int)first_word();
        if (!_i)
            expect_violation("race");
        finish();
    }
    ck_assert_int_eq(seen, _i ? 2 : 3);
}
END_TEST

START_TEST(a_race_inside_a_child_graph_is_flagged) {
    start("");
    CUgraph graph = new_graph(), child = new_graph();
    CUgraphNode node;
    add_fill(child, NULL, 1, WORDS);
    add_download(child, NULL);
    OK(cuGraphAddChildGraphNode(&node, graph, NULL, 0, child));
    OK(cuGraphDestroy(child));
    run_once(graph);
    expect_violation("race");
    finish();
}
END_TEST

START_TEST(a_launch_is_ordered_like_any_work_in_its_stream) {
    start("");
    CUgraph first = new_graph(), second = new_graph();
    add_fill(first, NULL, 1, WORDS);
    add_kernel(first, NULL, "nothing", NULL);
    add_download(second, NULL);
    CUgraphExec writer = instantiate(first), reader = instantiate(second);
    OK(cuGraphLaunch(writer, gpu[0].a));
    if (_i & 1)
        order(gpu[0].a, gpu[0].event, gpu[0].b);
    OK(_i & 2 ? cuGraphLaunch(reader, gpu[0].b)
              : cuMemcpyDtoHAsync(pinned, gpu[0].memory, BYTES, gpu[0].b));
    cudasim_settle();
    if (!(_i & 1))
        expect_violation("race");
    OK(cuGraphExecDestroy(writer));
    OK(cuGraphExecDestroy(reader));
    finish();
}
END_TEST

START_TEST(a_launch_takes_one_place_in_a_queue_and_keeps_its_arguments) {
    start("queue_depth=2");
    CUgraph graph = new_graph();
    CUgraphExec executable;
    CUgraphNode first = add_affine(graph, NULL, 0, 7), node = first;
    for (int i = 0; i < 10; i++)
        node = add_affine(graph, node, 1, 1);
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    cudasim_hold(ALL);
    OK(cuGraphLaunch(executable, gpu[0].a));
    uint32_t count = WORDS, factor = 2, term = 0;
    CUDA_KERNEL_NODE_PARAMS twice =
        node_of("affine", (void *[]){&gpu[0].memory, &gpu[0].memory, &count, &factor, &term});
    OK(cuGraphExecKernelNodeSetParams(executable, first, &twice));
    factor = 100;
    OK(cuGraphLaunch(executable, gpu[0].a));
    cudasim_release(ALL);
    ck_assert_uint_eq(first_word(), 17 * 2 + 10);
    OK(cuGraphDestroy(graph));
    GIVES(1, cuGraphExecKernelNodeSetParams(executable, first, &twice));
    expect_violation("graph");
    OK(cuGraphExecDestroy(executable));
    finish();
}
END_TEST

START_TEST(an_update_is_whole_or_refused) {
    static const CUgraphExecUpdateResult reasons[] = {
        CU_GRAPH_EXEC_UPDATE_SUCCESS, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED,
        CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED,
        CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED};
    start(_i == 4 ? "refuses_updates=1" : "");
    CUgraph graph = new_graph(), changed = new_graph();
    add_affine(graph, add_fill(graph, NULL, 1, WORDS), 1, 10);
    CUgraphExec executable = instantiate(graph);
    CUgraphNode fill = add_fill(changed, NULL, 2, _i == 3 ? 1 : WORDS);
    CUgraphNode last =
        _i == 2 ? add_download(changed, fill) : add_affine(changed, _i == 1 ? NULL : fill, 1, 20);
    CUgraphExecUpdateResultInfo info;
    GIVES(_i ? 910 : 0, cuGraphExecUpdate(executable, changed, &info));
    ck_assert_int_eq(info.result, reasons[_i]);
    ck_assert_ptr_eq(info.errorNode, _i == 3 ? fill : _i % 4 ? last : NULL);
    OK(cuGraphDestroy(changed));
    OK(cuGraphLaunch(executable, gpu[0].a));
    ck_assert_uint_eq(first_word(), _i ? 11 : 22);
    OK(cuGraphExecDestroy(executable));
    finish();
}
END_TEST

START_TEST(nodes_move_rows) {
    start("");
    CUgraph graph = new_graph();
    CUgraphNode node = add_fill(graph, NULL, 0, WORDS), rows;
    CUDA_MEMSET_NODE_PARAMS column = {gpu[0].memory + 4, 16, 9, 4, 1, 3};
    OK(cuGraphAddMemsetNode(&rows, graph, &node, 1, &column, gpu[0].context));
    CUDA_MEMCPY3D copy = download(gpu[0].memory);
    copy.WidthInBytes = copy.dstPitch = copy.srcXInBytes = 4;
    copy.srcPitch = 16;
    copy.Height = 4;
    OK(cuGraphAddMemcpyNode(&node, graph, &rows, 1, &copy, gpu[0].context));
    run_once(graph);
    ck_assert(pinned[0] == 9 && pinned[1] == 9 && pinned[2] == 9 && pinned[3] == 0);
    finish();
}
END_TEST

START_TEST(bad_nodes_are_refused_and_graphs_can_leak) {
    start("");
    CUgraph graph = new_graph(), other = new_graph();
    CUgraphNode own = add_fill(graph, NULL, 0, 1), foreign = add_fill(other, NULL, 0, 1), node;
    GIVES(1, cuGraphAddEmptyNode(&node, graph, (CUgraphNode[]){own, own}, 2));
    expect_violation("graph");
    GIVES(1, cuGraphAddEmptyNode(&node, graph, &foreign, 1));
    expect_violation("graph");
    CUDA_MEMCPY3D copy = download(gpu[0].memory + 4);
    GIVES(1, cuGraphAddMemcpyNode(&node, graph, NULL, 0, &copy, gpu[0].context));
    expect_violation("memory");
    CUDA_MEMSET_NODE_PARAMS empty = {gpu[0].memory, 0, 0, 4, 0, 1};
    GIVES(1, cuGraphAddMemsetNode(&node, graph, NULL, 0, &empty, gpu[0].context));
    CUgraphExec executable = instantiate(other);
    GIVES(400, cuGraphLaunch(executable, gpu[1].a));
    expect_violation("context");
    ck_assert(strstr(cudasim_leaks(), "leak: a graph") && strstr(cudasim_leaks(), "executable"));
    ck_assert(cudasim_get_stats(ALL).graphs == 1 && cudasim_get_stats(0).executable_graphs == 1);
    OK(cuGraphDestroy(graph));
    OK(cuGraphExecDestroy(executable));
    GIVES(400, cuGraphLaunch(executable, gpu[0].a));
    expect_violation("handle");
    finish();
}
END_TEST

START_TEST(a_graph_needs_its_memory_and_modules_at_each_launch) {
    start("");
    CUgraph graph = new_graph();
    add_download(graph, add_kernel(graph, NULL, "nothing", NULL));
    CUgraphExec executable = instantiate(graph);
    cudasim_hold(ALL);
    OK(cuGraphLaunch(executable, gpu[0].a));
    OK(_i ? cuModuleUnload(gpu[0].module) : cuMemFree(gpu[0].memory));
    expect_violation("in-use");
    GIVES(_i ? 400 : 1, cuGraphLaunch(executable, gpu[0].a));
    expect_violation(_i ? "graph" : "memory");
    ck_assert_uint_eq(cudasim_get_stats(0).pending, 2);
}
END_TEST

START_TEST(a_launch_can_fail_or_fault) {
    start("");
    CUgraph graph = new_graph();
    CUdeviceptr target = _i ? gpu[0].memory : 0;
    add_download(graph, add_kernel(graph, NULL, "poke", (void *[]){&target}));
    CUgraphExec executable = instantiate(graph);
    cudasim_fail("cuGraphLaunch", 1, 1, 2);
    GIVES(2, cuGraphLaunch(executable, gpu[0].a));
    if (_i)
        cudasim_fault("cuGraphLaunch", 1, 719);
    OK(cuGraphLaunch(executable, gpu[0].a));
    GIVES(_i ? 719 : 700, cuStreamSynchronize(gpu[0].a));
    cudasim_settle();
    ck_assert(cudasim_get_stats(0).kernels == !_i && cudasim_get_stats(0).downloads == 0);
    expect_clean();
}
END_TEST

static void *look_up(const char *name, int version) {
    void *function;
    OK(cuGetProcAddress(name, &function, version, 0, NULL));
    return function;
}

START_TEST(an_old_driver_has_only_the_first_forms) {
    start("driver_version=11040");
    PFN_cuGraphAddKernelNode_v10000 add;
    memcpy(&add, &(void *){look_up("cuGraphAddKernelNode", 11040)}, sizeof add);
    CUgraph graph = new_graph();
    CUgraphNode node;
    CUDA_KERNEL_NODE_PARAMS later = node_of("nothing", NULL);
    GIVES(801, cuGraphAddKernelNode(&node, graph, NULL, 0, &later));
    expect_violation("abi");
    OK(add(&node, graph, NULL, 0,
           &(CUDA_KERNEL_NODE_PARAMS_v1){later.func, 1, 1, 1, 1, 1, 1, 0, NULL, NULL}));
    run_once(graph);
    ck_assert_uint_eq(cudasim_get_stats(0).kernels, 1);
    finish();
}
END_TEST

START_TEST(a_driver_may_have_no_graphs) {
    start("no_graphs=1");
    CUgraph graph;
    ck_assert(!look_up("cuGraphLaunch", 11040) && !look_up("cuStreamBeginCapture", 11040));
    ck_assert(look_up("cuStreamIsCapturing", 11040));
    GIVES(801, cuGraphCreate(&graph, 0));
    finish();
}
END_TEST

void add_graph_tests(TCase *tests) {
    tcase_add_test(tests, every_kind_of_node_runs_in_order_under_every_switch);
    tcase_add_loop_test(tests, only_edges_order_the_nodes_of_a_launch, 0, 2);
    tcase_add_test(tests, a_race_inside_a_child_graph_is_flagged);
    tcase_add_loop_test(tests, a_launch_is_ordered_like_any_work_in_its_stream, 0, 4);
    tcase_add_test(tests, a_launch_takes_one_place_in_a_queue_and_keeps_its_arguments);
    tcase_add_loop_test(tests, an_update_is_whole_or_refused, 0, 5);
    tcase_add_test(tests, nodes_move_rows);
    tcase_add_test(tests, bad_nodes_are_refused_and_graphs_can_leak);
    tcase_add_loop_test(tests, a_graph_needs_its_memory_and_modules_at_each_launch, 0, 2);
    tcase_add_loop_test(tests, a_launch_can_fail_or_fault, 0, 2);
    tcase_add_test(tests, an_old_driver_has_only_the_first_forms);
    tcase_add_test(tests, a_driver_may_have_no_graphs);
}
