/* lp_cuda_destroy, and destroying the pool first. */
#include "cuda/support/sim.h"
#include "support/process.h"

static void free_words(void *words, int status) {
    await_others_asleep(); /* a destroy that did not wait would have freed the manager by then */
    EXPECT_OK(status);
    EXPECT_CUDA(lp_cuda_free(cuda, (uintptr_t)words));
}

static int submit_more(void *arg) {
    return lp_cuda_submit(cuda, 1, count_enqueue, arg, NULL, NULL);
}

SIM_VARIANTS(destroy_finishes_tasks_prerequisites_and_cleanups, SHAPES) {
    pool = new_shaped_pool(variant);
    start_shuffled(2);
    counter calls = 0;
    lp_cuda_ptr words = device_words(0, 8);
    lp_task *last = SUBMIT(pool, submit_more, &calls, AFTER(SPIN(1, 2)));
    for (int i = 0; i < 200; i++)
        last = CALLBACK(i % 2, count_enqueue, &calls, AFTER(last));
    last = IOTA(0, words, 8, 0, AFTER(last), .cleanup = free_words, .cleanup_arg = AS_ARG(words));
    close_manager();
    EXPECT_EQ(calls, 201);
    EXPECT_DONE(last);
}

static int submit_gated(void *arg, int device, lp_cuda_stream stream) {
    (void)stream;
    allow_for_mistakes();
    CALLBACK(device, count_enqueue, arg, AFTER(SUBMIT(pool, succeed, NULL)));
    return 0;
}

SIM_TEST(destroy_helps_with_what_a_callback_submits_meanwhile) {
    pool = new_shaped_pool(NO_WORKERS);
    start(1);
    counter calls = 0;
    CALLBACK(0, submit_gated, &calls);
    close_manager();
    EXPECT_EQ(calls, 1);
}

static int destroy_in_task(void *arg) {
    (void)arg;
    return lp_cuda_destroy(cuda);
}

static int destroy_in_callback(void *arg, int device, lp_cuda_stream stream) {
    (void)device, (void)stream;
    return destroy_in_task(arg);
}

static void destroy_in_cleanup(void *result, int status) {
    *(int *)result = status + lp_cuda_destroy(cuda);
}

SIM_TEST(destroy_is_refused_where_it_would_wait_for_itself) {
    start(1);
    EXPECT_EQ(lp_wait(CALLBACK(0, destroy_in_callback, NULL)), LP_ERR_DEADLOCK);
    int result = 0;
    EXPECT_DONE(NOTHING(0, .cleanup = destroy_in_cleanup, .cleanup_arg = &result));
    EXPECT_EQ(result, LP_ERR_DEADLOCK);
    lp_task *latch = LATCH(pool);
    lp_task *child = NOTHING(0, AFTER(SUBMIT(pool, destroy_in_task, NULL, AFTER(latch))));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_EQ(lp_wait(child), LP_ERR_DEADLOCK);
    EXPECT_DONE(NOTHING(0));
}

SIM_TEST(a_dependant_may_destroy_the_manager) {
    start(1);
    EXPECT_OK(lp_wait(SUBMIT(pool, destroy_in_task, NULL, AFTER(SPIN(0, 1)))));
    cuda = NULL;
}

SIM_VARIANTS(the_pool_may_go_first, 2) {
    pool = new_shaped_pool(variant ? TWO_THREADS : NO_WORKERS);
    start(1);
    lp_task *running = SPIN(0, 5, AFTER(SUBMIT(pool, succeed, NULL)));
    lp_task *never = NOTHING(0, AFTER(LATCH(pool)));
    destroy_pool(pool);
    EXPECT_DONE(running);
    EXPECT_EQ(lp_wait(never), LP_ERR_CANCELLED);
}

SIM_TEST(the_default_pool_serves_too) {
    cudasim_reset(NULL);
    EXPECT_CUDA(lp_cuda_create(NULL, NULL, &cuda));
    EXPECT_DONE(CALLBACK(0, NULL, NULL, AFTER(SUBMIT(NULL, succeed, NULL))));
    EXPECT_OK(lp_pool_destroy(NULL));
}

SIM_TEST(handles_and_their_failures_outlive_the_manager_and_its_threads) {
    pool = new_shaped_pool(NO_WORKERS);
    start(2);
    EXPECT_DONE(NOTHING(1));
    lp_task *crash = CRASH(0);
    await_finished(crash);
    int threads = process_threads();
    finish();
    await_process_threads(threads - 4);
    EXPECT_FAILURE(crash, LP_ERR_GPU, 700, "faulted");
    start(1);
    EXPECT_FAILURE(NOTHING(0, AFTER(crash)), LP_ERR_GPU, 700, "faulted");
    EXPECT_DONE(NOTHING(0));
}

SUITE("cuda destroying")
