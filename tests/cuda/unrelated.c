/* Ready work never queues behind a wait that it does not depend on. Each test holds a kernel, piles
 * work up behind it, and needs other work to finish meanwhile. */
#include "cuda/support/following.h"
#include "cuda/support/sim.h"

enum { WORDS = 4, MANY = 300 };

#define HIGH .priority = LP_PRIORITY_HIGH

static lp_cuda_ptr words;
static uint32_t *pinned;

static void begin(int devices) {
    start(devices);
    words = device_words(0, WORDS);
    pinned = pinned_words(0, WORDS);
    warm_up();
}

/* Every kind of ready work on device 0, at both priorities. */
static void expect_all_to_pass(void) {
    for (int high = 0; high < 2; high++) {
        lp_priority priority = high ? LP_PRIORITY_HIGH : LP_PRIORITY_NORMAL;
        EXPECT_DONE(NOTHING(0, .priority = priority));
        EXPECT_DONE(UPLOAD(0, words, pinned, 1, .priority = priority));
        EXPECT_DONE(COPY(0, words + 4, 0, words, 1, .priority = priority));
        EXPECT_DONE(DOWNLOAD(0, pinned, words, 1, .priority = priority));
        EXPECT_DONE(DOWNLOAD(0, plain_words(1), words, 1, .priority = priority));
        lp_task *last = UPLOAD(0, words, pinned, WORDS, .priority = priority);
        last = IOTA(0, words, WORDS, 7, AFTER(last), .priority = priority);
        EXPECT_DONE(DOWNLOAD(0, pinned, words, WORDS, AFTER(last), .priority = priority));
        EXPECT(is_series(pinned, WORDS, 7, 1));
    }
    cudasim_open_gate(0);
}

SIM_VARIANTS(copies_that_wait_hold_up_no_others, 2) {
    begin(1);
    lp_task *gate = GATE(0, 0);
    for (int i = 0; i < 8; i++) {
        uint32_t *host = variant ? plain_words(2) : pinned_words(0, 2);
        UPLOAD(0, device_words(0, 1), host, 1, AFTER(gate));
        DOWNLOAD(0, host + 1, device_words(0, 1), 1, AFTER(gate));
        COPY(0, device_words(0, 1), 0, device_words(0, 1), 1, AFTER(gate));
    }
    expect_all_to_pass();
}

SIM_VARIANTS(a_chain_longer_than_the_window_holds_up_nothing, 6) {
    settings.max_in_flight = (const size_t[]){0, 3, 16}[variant / 2];
    begin(1);
    lp_priority priority = variant % 2 ? LP_PRIORITY_HIGH : LP_PRIORITY_NORMAL;
    lp_task *last = GATE(0, 0, .priority = priority);
    for (int i = 0; i < MANY; i++)
        last = NOTHING(0, AFTER(last), .priority = priority);
    static const uint64_t enqueued[] = {96, 1, 12};
    AWAIT(STATS(0).pending >= enqueued[variant / 2]);
    expect_all_to_pass();
}

SIM_VARIANTS(tasks_that_wait_for_another_gpu_leave_this_one_free, 4) {
    settings.max_in_flight = variant / 2;
    begin(2);
    lp_task *gate = GATE(1, 0);
    AWAIT(STATS(1).pending == 1);
    for (int i = 0; i < MANY; i++)
        NOTHING(0, AFTER(gate), .priority = variant % 2 ? LP_PRIORITY_HIGH : LP_PRIORITY_NORMAL);
    expect_all_to_pass();
}

SIM_TEST(a_task_waits_only_for_its_own_parent) {
    enum { GATES = 4 };
    begin(2);
    lp_task *children[GATES][8];
    for (int g = 0; g < GATES; g++) {
        lp_task *gate = GATE(1, g);
        for (size_t i = 0; i < LENGTH(*children); i++)
            children[g][i] = NOTHING(0, AFTER(gate));
    }
    for (int g = GATES - 1; g >= 0; g--) {
        cudasim_open_gate(g);
        for (size_t i = 0; i < LENGTH(*children); i++)
            EXPECT_DONE(children[g][i]);
    }
}

SIM_TEST(a_fan_is_enqueued_while_its_parent_runs) {
    begin(1);
    lp_task *gate = GATE(0, 0);
    for (int i = 0; i < 50; i++)
        NOTHING(0, AFTER(gate));
    AWAIT(STATS(0).pending == 51);
    expect_all_to_pass();
}

SIM_TEST(short_kernels_do_not_gather_behind_a_long_one) {
    begin(1);
    GATE(0, 0);
    lp_group *group = new_group();
    for (int i = 0; i < MANY; i++)
        NOTHING(0, .group = group);
    EXPECT_OK(lp_group_wait(group));
    cudasim_open_gate(0);
}

SIM_VARIANTS(high_priority_has_room_in_a_window_full_of_running_work, 2) {
    begin(1);
    int device = variant ? ANY : 0;
    for (int i = 0; i < MANY; i++)
        GATE(device, 0);
    AWAIT(STATS(0).pending >= (variant ? 2 : 112));
    EXPECT_DONE(NOTHING(device, HIGH));
    EXPECT_DONE(UPLOAD(0, words, pinned, 1, HIGH));
    cudasim_open_gate(0);
}

SIM_VARIANTS(tasks_for_any_device_pass_a_chain_or_a_fan, 2) {
    begin(1);
    lp_task *gate = GATE(ANY, 0), *last = gate;
    for (int i = 0; i < MANY; i++)
        last = NOTHING(ANY, AFTER(variant ? gate : last));
    AWAIT(STATS(0).pending >= 2);
    EXPECT_DONE(NOTHING(ANY));
    expect_all_to_pass();
}

SUITE("cuda unrelated work")
