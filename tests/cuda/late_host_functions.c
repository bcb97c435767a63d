/* A driver may report a fault while the host functions of a staged copy are running or still due,
 * for example when the fault is another device's. The copy's memory is the caller's again as soon
 * as its task has finished. */
#include "cuda/support/sim.h"

#include <cuda.h>
#include <signal.h>
#include <sys/mman.h>

enum { WORDS = 1024, BYTES = WORDS * sizeof(uint32_t) };

static lp_cuda_ptr filled_words(void) {
    lp_cuda_ptr words = device_words(0, WORDS);
    EXPECT_DONE(IOTA(0, words, WORDS, 1));
    return words;
}

SIM_VARIANTS(a_piece_that_comes_after_its_task_has_failed_is_not_moved, 2) {
    start(1);
    lp_cuda_ptr words = filled_words();
    uint32_t *host = plain_words(WORDS);
    cudasim_hold(0);
    cudasim_fail(variant ? "cuEventRecord" : "cuEventQuery", 1, 0, 700);
    EXPECT_FAILURE(DOWNLOAD(0, host, words, WORDS), LP_ERR_GPU, 700, "faulted");
    cudasim_release(0);
    cudasim_settle();
    EXPECT_EQ(STATS(0).downloads, 1);
    EXPECT(is_series(host, WORDS, 0, 0));
    cudasim_fault_now(0, 700); /* so far, only one call has said so */
}

/* The test stops a piece half way, by a fault on the page that it goes to. */
static uint32_t *page;
static counter stopped, may_go_on;

static void stop_at_the_page(int signal) {
    (void)signal;
    stopped++;
    await_count(&may_go_on, 1);
    EXPECT_OK(mprotect(page, BYTES, PROT_READ | PROT_WRITE));
}

static void take_signals(void *unused) {
    (void)unused;
    sigset_t none;
    sigemptyset(&none);
    EXPECT_OK(pthread_sigmask(SIG_SETMASK, &none, NULL));
}

static int prepare_callback_thread(void *unused, int device, lp_cuda_stream stream) {
    (void)device;
    return (int)cuLaunchHostFunc(stream, take_signals, unused);
}

SIM_TEST(a_task_outlasts_the_piece_that_is_being_moved) {
    start(1);
    lp_cuda_ptr words = filled_words();
    EXPECT_DONE(CALLBACK(0, prepare_callback_thread, NULL));
    page = mmap(NULL, BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(page != MAP_FAILED);
    struct sigaction once = {.sa_handler = stop_at_the_page, .sa_flags = (int)SA_RESETHAND};
    EXPECT_OK(sigaction(SIGSEGV, &once, NULL));
    lp_task *fetch = DOWNLOAD(0, page, words, WORDS);
    await_count(&stopped, 1);
    cudasim_fault_now(0, 700);
    AWAIT(log_lines_with("faulted") == 1);
    EXPECT_EQ(lp_wait_timeout(fetch, 30 * MILLISECOND, NULL), LP_ERR_TIMEOUT);
    may_go_on++;
    EXPECT_FAILURE(fetch, LP_ERR_GPU, 700, "faulted");
    EXPECT_OK(munmap(page, BYTES));
}

SUITE("cuda late host functions")
