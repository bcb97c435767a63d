/* The simulator must show a missing edge in a program on libpool, whose threads poll all the time.
 */
#include "cuda/support/sim.h"

enum { WORDS = 16, FRAMES = 3, BUFFERS = 2 };

/* Each frame is rendered after the last, into a buffer that an earlier frame was read from. At
 * first the submitter is slower than the device, so that the reads have run, and have been polled.
 */
static void render(bool after_the_read) {
    lp_cuda_ptr buffers[BUFFERS] = {device_words(0, WORDS), device_words(0, WORDS)};
    uint32_t *frames = pinned_words(0, FRAMES * WORDS);
    lp_task *rendered = NULL, *read[BUFFERS] = {0};
    for (uint32_t i = 0; i < FRAMES; i++) {
        lp_task **reader = &read[i % BUFFERS];
        rendered = IOTA(0, buffers[i % BUFFERS], WORDS, i * WORDS,
                        AFTER(rendered, after_the_read ? *reader : NULL));
        *reader = DOWNLOAD(0, frames + i * WORDS, buffers[i % BUFFERS], WORDS, AFTER(rendered));
        if (i >= BUFFERS)
            continue;
        AWAIT(STATS(0).downloads > i);
        uint64_t polls = cudasim_calls("cuEventQuery");
        AWAIT(cudasim_calls("cuEventQuery") > polls + 4 ||
              lp_task_state(*reader) == LP_STATE_FINISHED);
    }
    EXPECT_OK(variant % 4 < 2 ? lp_pool_wait(pool) : lp_wait(read[0]) || lp_wait(read[1]));
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT(is_series(frames, FRAMES * WORDS, 0, 1));
}

SIM_VARIANTS(a_deleted_write_after_read_edge_is_a_race_and_the_whole_graph_has_none, 10) {
    bool whole = variant % 2;
    cudasim_shuffle(&sim, 1 + variant / 2);
    sim.patient = 1;
    start(1);
    render(whole);
    if (!whole) {
        EXPECT_CONTAINS(cudasim_violations(), "is not ordered with a read by cuMemcpyDtoHAsync");
        cudasim_clear_violations();
    }
}

SUITE("cuda missing edges")
