/* GPU tasks in traces and dumps, on the simulated driver. */
#include "cuda/support/sim.h"
#include "trace/support/reading.h"

SUITE("gpu_tracks")

enum { WORDS = 64 };

SIM_TEST(each_stream_has_a_track_and_arrows_reach_it) {
    start(2);
    lp_cuda_ptr words = device_words(0, WORDS);
    uint32_t *pinned = fill_series(pinned_words(0, WORDS), WORDS, 1);
    EXPECT_OK(lp_trace_start(trace_path(), 0));
    lp_task *last = SUBMIT(pool, succeed, NULL, .name = "load");
    last = UPLOAD(0, words, pinned, WORDS, AFTER(last));
    EXPECT_DONE(last);
    last = NOTHING(1, AFTER(last), .name = "shade");
    EXPECT_OK(lp_wait(SUBMIT(pool, succeed, NULL, AFTER(last), .name = "save")));
    stop_and_read_trace();
    EXPECT_LINES("span gpu 'GPU upload' on GPU 0 upload (host-observed)", 1);
    EXPECT_LINES("span gpu 'shade' on GPU 1 compute 1 (host-observed): what='GPU kernel nothing'",
                 1);
    EXPECT_LINES("arrow 'load' -> 'GPU upload'", 1);
    EXPECT_LINES("arrow 'GPU upload' -> 'shade'", 1);
    EXPECT_LINES("arrow 'shade' -> 'save'", 1);
}

SIM_TEST(jobs_that_land_together_keep_their_order) {
    start(1);
    EXPECT_OK(lp_trace_start(trace_path(), 0));
    lp_task *last = GATE(0, 0);
    for (int i = 0; i < 20; i++)
        last = NOTHING(0, AFTER(last));
    read_dump(LP_DUMP_TEXT);
    EXPECT_LINES("#1 GPU kernel gate is queued or under way outside the pool", 1);
    EXPECT_LINES("#2 GPU kernel nothing waits for #1", 1);
    await_enqueued(0, last);
    cudasim_open_gate(0);
    EXPECT_DONE(last);
    stop_and_read_trace();
    EXPECT_LINES("arrow 'GPU kernel gate' -> 'GPU kernel nothing'", 1);
    EXPECT_LINES("arrow 'GPU kernel nothing' -> 'GPU kernel nothing'", 19);
}

SIM_TEST(a_child_that_is_seen_done_before_its_parent_keeps_its_arrow) {
    enum { ROUNDS = 20 };
    start(2);
    EXPECT_OK(lp_trace_start(trace_path(), 0));
    for (int round = 0; round < ROUNDS; round++) {
        int near = round % 2;
        lp_task *parent = NOTHING(near, AFTER(GATE(near, round)), .name = "parent");
        lp_task *child = NOTHING(1 - near, AFTER(parent), .name = "child");
        await_enqueued(1 - near, child);
        cudasim_open_gate(round);
        EXPECT_DONE(child);
    }
    stop_and_read_trace();
    EXPECT_LINES("arrow 'parent' -> 'child'", ROUNDS);
}
