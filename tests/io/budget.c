/* Past the budget, producers and encoders are held back, and nothing deadlocks. */
#include "io/support/files.h"

FILE_SUITE("budget")

#define FRAME (64 * KIB)

static const char *frame;

static void set_budget(size_t frames) {
    frame = letters(FRAME, 0);
    CONFIGURE(.budget = frames * FRAME);
}

static int try_without_blocking(int source, const char *path) {
    return try_write(pool, source, path, frame, WRITE_OPTIONS(.no_block = 1), NULL);
}

/* Until resume_disk. */
static void exhaust_budget(void) {
    set_budget(1);
    stall_disk();
    DETACH_WRITE(COPY, "slow", frame);
}

/* ---- Producers ---- */

POOL_TEST(a_producer_that_asked_not_to_block_is_told) {
    set_budget(4);
    stall_disk();
    for (int i = 0; i < 4; i++)
        EXPECT_OK(try_without_blocking(i % 2 ? COPY : BUFFER, numbered("slow", i % 3)));
    EXPECT_EQ(try_without_blocking(COPY, "refused"), LP_ERR_WOULD_BLOCK);
    EXPECT_EQ(try_write(pool, BUFFER, "refused", frame,
                        WRITE_OPTIONS(.no_block = 1, .cleanup = never_clean), NULL),
              LP_ERR_WOULD_BLOCK);
    resume_disk();
    EXPECT_OK(lp_io_flush(NULL, NULL));
    EXPECT_OK(try_without_blocking(COPY, "accepted"));
    EXPECT(!exists("refused"));
}

SHAPE_TEST(the_default_budget_is_256_mib, TWO_THREADS) {
    lp_group *group = new_group();
    const char *text = letters(MIB, 0);
    stall_disk();
    int accepted = 0;
    while (!lp_write_buffer(pool, "slow", text, MIB, WRITE_OPTIONS(.no_block = 1, .group = group),
                            NULL))
        EXPECT_LE(++accepted, 256);
    EXPECT_EQ(accepted, 256);
    EXPECT_OK(lp_group_cancel(group));
    resume_disk();
}

SHAPE_TEST(empty_writes_count_too, TWO_THREADS) {
    set_budget(1);
    stall_disk();
    for (int i = 0; !try_write(pool, COPY, "slow", "", WRITE_OPTIONS(.no_block = 1), NULL); i++)
        EXPECT_LE(i, FRAME / KIB);
    resume_disk();
}

enum { FRAMES = 20 };
static counter produced;

static int produce(void *path) {
    for (int i = 0; i < FRAMES; i++, produced++)
        DETACH_WRITE(i % 2 ? COPY : BUFFER, path, frame);
    return 0;
}

/* On one path, each write has to start without the help of the one before. */
POOL_TEST(a_producer_is_held_back_until_the_disk_catches_up) {
    set_budget(4);
    stall_disk();
    pthread_t producer = start_thread(produce, "slow");
    await_count(&produced, 4);
    await_others_asleep();
    EXPECT_EQ(produced, 4);
    resume_disk();
    EXPECT_OK(join_thread(producer));
}

static int produce_on_own_path(void *number) {
    char path[32];
    snprintf(path, sizeof path, "slow%ld", AS_NUMBER(number));
    return produce(path);
}

WORKER_TEST(every_worker_may_be_a_blocked_producer) {
    set_budget(4);
    stall_disk();
    for (int i = 0; i < 8; i++)
        DETACH(pool, produce_on_own_path, AS_ARG(i));
    await_count(&produced, 4);
    await_others_asleep();
    EXPECT_EQ(produced, 4);
    resume_disk();
    await_count(&produced, 8 * FRAMES);
}

SHAPE_TEST(with_no_workers_the_budget_drains_outside_any_wait, NO_WORKERS) {
    set_budget(2);
    produce("file");
    EXPECT_OK(run_as_task(pool, produce, "file"));
    DETACH_WRITE(COPY, "last", frame);
    await_file("last");
}

static int produce_behind(void *parent) {
    for (int i = 0; i < FRAMES; i++)
        DETACH_WRITE(i % 2 ? COPY : BUFFER, numbered("file", i), frame, AFTER(parent));
    return 0;
}

POOL_TEST(bytes_behind_an_unfinished_parent_may_exceed_the_budget) {
    set_budget(2);
    lp_task *latch = LATCH(pool);
    EXPECT_OK(run_as_task(pool, produce_behind, latch));
    produce("file0"); /* these are ready, but behind a write that is not */
    EXPECT_OK(try_without_blocking(COPY, "other"));
    EXPECT_OK(lp_wait(WRITE_AS(ENCODER, "encoded", frame)));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_io_flush(NULL, NULL));
    EXPECT_EQ(count_entries("."), FRAMES + 2);
}

SHAPE_TEST(bytes_that_wait_for_a_thread_to_notice_their_parent_block_nobody, ONE_THREAD) {
    set_budget(2);
    occupy_workers(pool, variant);
    lp_task *latch = LATCH(pool);
    produce_behind(latch);
    EXPECT_OK(lp_complete(latch, 0));
    produce("file0");
    EXPECT_OK(lp_io_flush(NULL, NULL));
    EXPECT_EQ(count_entries("."), FRAMES);
}

POOL_TEST(one_write_may_be_larger_than_the_budget) {
    const char *large = letters(2 * MIB, 1);
    set_budget(1);
    for (int i = 0; i < 2 * SOURCES; i++)
        DETACH_WRITE(i % SOURCES, numbered("file", i), large);
    EXPECT_OK(lp_io_flush(NULL, NULL));
    for (int i = 0; i < 2 * SOURCES; i++)
        EXPECT(holds(numbered("file", i), large));
}

SHAPE_TEST(a_small_stalled_write_does_not_hold_up_a_large_one, TWO_THREADS) {
    set_budget(1);
    stall_disk();
    DETACH_WRITE(COPY, "slow", "small");
    EXPECT_OK(lp_wait(WRITE("file", letters(2 * MIB, 1))));
    resume_disk();
}

SHAPE_TEST(a_larger_budget_frees_a_blocked_producer, TWO_THREADS) {
    exhaust_budget();
    pthread_t producer = start_thread(produce, "file");
    await_others_asleep();
    EXPECT_EQ(produced, 0);
    EXPECT_OK(lp_io_configure(NULL));
    EXPECT_OK(join_thread(producer));
    resume_disk();
}

static int destroy(void *other) {
    return lp_pool_destroy(other);
}

static int write_late(void *on) {
    return try_write(on, COPY, "late", "new", NULL, NULL);
}

SHAPE_TEST(destroying_a_pool_waits_for_a_write_that_is_held_back, TWO_THREADS) {
    lp_pool *other;
    EXPECT_OK(lp_pool_create(&(lp_pool_options){.no_workers = 1}, &other));
    exhaust_budget();
    pthread_t producer = start_thread(write_late, other);
    await_others_asleep();
    pthread_t destroyer = start_thread(destroy, other);
    await_others_asleep();
    resume_disk();
    EXPECT_OK(join_thread(destroyer));
    EXPECT_OK(join_thread(producer));
    EXPECT(holds("late", "new"));
}

POOL_TEST(writes_that_fail_or_are_skipped_give_their_room_back) {
    set_budget(2);
    lp_task *failed = SUBMIT(pool, fail_plainly, NULL);
    for (int source = 0; source < SOURCES; source++) {
        EXPECT_EQ(lp_wait(WRITE_AS(source, "missing/file", frame)), LP_ERR_IO);
        EXPECT_EQ(lp_wait(WRITE_AS(source, "file", frame, AFTER(failed))), FAILURE);
    }
    stall_disk();
    EXPECT_OK(try_without_blocking(COPY, "slow"));
    EXPECT_OK(try_without_blocking(COPY, "slow"));
    EXPECT_EQ(try_without_blocking(COPY, "slow"), LP_ERR_WOULD_BLOCK);
    resume_disk();
}

SHAPE_TEST(a_cancelled_write_keeps_its_room_until_its_turn, TWO_THREADS) {
    set_budget(2);
    stall_disk();
    DETACH_WRITE(COPY, "slow", frame);
    lp_task *cancelled = WRITE("slow", frame);
    lp_cancel(cancelled);
    EXPECT_EQ(try_without_blocking(COPY, "file"), LP_ERR_WOULD_BLOCK);
    resume_disk();
    EXPECT_EQ(lp_wait(cancelled), LP_ERR_CANCELLED);
    EXPECT_OK(try_without_blocking(COPY, "file"));
}

/* ---- Encoders ---- */

static counter encoded;

static int encode_frame(void *arg, lp_output *output) {
    (void)arg;
    encoded++;
    return lp_output_append(output, frame, FRAME);
}

WORKER_TEST(encoders_are_held_back_by_not_starting_and_workers_stay_free) {
    enum { ENCODERS = 40 };
    set_budget(4);
    stall_disk();
    for (int i = 0; i < ENCODERS; i++)
        ENCODE(numbered("slow", i), encode_frame, NULL);
    await_count(&encoded, 4);
    struct meeting all_workers = {.parties = shape_workers(variant)};
    await_finished(SUBMIT_FOR(pool, all_workers.parties, meet_range, &all_workers, .grain = 1));
    await_others_asleep();
    lp_task *extra = ENCODE("extra", encode_frame, NULL);
    EXPECT_BLOCKED(extra);
    lp_cancel(extra);
    await_finished(extra); /* only a sweep of the held encoders notices the cancel */
    await_others_asleep();
    EXPECT_LE(encoded, 4 + shape_workers(variant));
    resume_disk();
    await_count(&encoded, ENCODERS);
    EXPECT_OK(lp_io_flush(NULL, NULL));
    EXPECT_EQ(count_entries("."), ENCODERS);
}

static counter renamed;
static long most_ahead;

static int note_encoders_ahead(struct call *call) {
    if (is_call(call, "renameat")) {
        sleep_ms(1);
        long ahead = encoded - renamed++;
        most_ahead = ahead > most_ahead ? ahead : most_ahead;
    }
    return 0;
}

POOL_TEST(encoders_never_get_far_ahead_of_a_slow_disk) {
    set_budget(4);
    set_call_hook(note_encoders_ahead);
    for (int i = 0; i < 60; i++)
        ENCODE("file", encode_frame, NULL);
    EXPECT_OK(lp_io_flush(NULL, NULL));
    EXPECT_EQ(renamed, 60);
    EXPECT_LE(most_ahead, 4 + shape_workers(variant) + 2);
}

/* Only a sweep of the encoders passes a cancel on to one that is running. */
static int encode_until_a_sweep(void *group, lp_output *output) {
    (void)output;
    EXPECT_OK(lp_group_cancel(group));
    for (int rounds = 0; !lp_cancelled();)
        back_off(&rounds);
    return 0;
}

POOL_TEST(encoders_do_not_pile_up_behind_an_unfinished_write) {
    set_budget(4);
    lp_task *latch = LATCH(pool), *last = WRITE_AS(ENCODER, "file", "first", AFTER(latch));
    for (int i = 0; i < 30; i++)
        last = ENCODE("file", encode_frame, NULL);
    settle(pool);
    lp_group *group = new_group();
    lp_task *probe = ENCODE("probe", encode_until_a_sweep, group, .group = group);
    EXPECT_EQ(lp_wait(probe), LP_ERR_CANCELLED);
    EXPECT_BLOCKED(last);
    EXPECT_LE(encoded, 4 + shape_workers(variant));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(run_as_task(pool, wait_for_task, last));
    EXPECT_EQ(encoded, 30);
}

/* The room goes to the oldest first, which this wait may not run. */
static int wait_for_the_youngest_encoder(void *arg) {
    (void)arg;
    lp_task *write = NULL;
    for (int i = 0; i < 5; i++) {
        write = ENCODE(numbered("file", i), encode_frame, NULL);
        EXPECT_EQ(lp_wait_timeout(write, MILLISECOND, NULL), LP_ERR_TIMEOUT);
    }
    EXPECT_EQ(encoded, 0);
    resume_disk();
    return lp_wait(write);
}

POOL_TEST(a_wait_inside_a_task_reaches_any_held_encoder) {
    exhaust_budget();
    EXPECT_OK(run_as_task(pool, wait_for_the_youngest_encoder, NULL));
    EXPECT(holds("file4", frame));
}

static int encode_after_a_nested_write(void *depth, lp_output *output) {
    EXPECT_OK(lp_output_append(output, frame, FRAME));
    long left = AS_NUMBER(depth);
    DETACH_WRITE(COPY, numbered("copy", left), frame);
    if (!left)
        return 0;
    return lp_wait(ENCODE(numbered("file", left), encode_after_a_nested_write, AS_ARG(left - 1)));
}

POOL_TEST(an_encoder_may_produce_and_wait_for_other_writes) {
    set_budget(1);
    EXPECT_OK(lp_wait(ENCODE("warm-up", encode_frame, NULL)));
    EXPECT_OK(lp_wait(ENCODE("file", encode_after_a_nested_write, AS_ARG(5))));
    EXPECT_OK(lp_io_flush(NULL, NULL));
    EXPECT_EQ(count_entries("."), 13);
}

POOL_TEST(a_held_encoder_can_be_cancelled_while_the_disk_stalls) {
    exhaust_budget();
    lp_task *write = ENCODE("file", never_encode, NULL);
    EXPECT_BLOCKED(write);
    lp_cancel(write);
    EXPECT_EQ(lp_wait(write), LP_ERR_CANCELLED);
    resume_disk();
}

static int produce_until_encoded(void *arg) {
    while (!encoded)
        DETACH_WRITE(BUFFER, "slow", frame);
    return AS_NUMBER(arg);
}

WORKER_TEST(a_tireless_producer_does_not_starve_an_encoder) {
    exhaust_budget();
    pthread_t producer = start_thread(produce_until_encoded, NULL);
    lp_task *write = ENCODE("file", encode_frame, NULL);
    resume_disk();
    await_finished(write);
    EXPECT_OK(join_thread(producer));
}
