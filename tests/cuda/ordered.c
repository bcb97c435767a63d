/* Buffers whose uses are ordered by their submission, and the log's report for those that are not.
 */
#include "cuda/support/planning.h"
#include "cuda/support/sim.h"

enum { WORDS = 16 };

#define REPORTS log_lines_with("in no order")

/* A kernel that lasts until its gate is opened, and claims a buffer. */
#define HOLD(device, gate, words, access, ...) GATE(device, gate, USING(words, access), __VA_ARGS__)

static int triple_on_host(void *arg) {
    const word_buffer *words = arg;
    for (uint32_t i = 0; i < words->count; i++)
        words->host[i] *= 3;
    return 0;
}

/* ---- Ordered buffers ---- */

/* Each step reads one buffer and writes the other, so all three kinds of hazard occur. */
static void update(word_buffer *a, word_buffer *b, int round, lp_plan *plan) {
    MAP(round % 4 == 3 ? ANY : round % 4, *b, *a, 2, 1, .plan = plan);
    MAP(round % 3, *a, *b, 1, 5, .plan = plan);
    if (round % 5 == 0)
        ON_HOST(triple_on_host, a, USING(*a, LP_CUDA_READ_WRITE), .plan = plan);
}

static void update_series(uint32_t *first, uint32_t *step, int round) {
    uint32_t factor = round % 5 == 0 ? 3 : 1;
    *first = (2 * *first + 6) * factor;
    *step *= 2 * factor;
}

SIM_VARIANTS(updates_happen_in_the_order_of_submission, 6) {
    start_shuffled(3);
    word_buffer a = ordered_words("a", WORDS, 0), b = ordered_words("b", WORDS, 0);
    uint32_t first = 0, step = 1;
    for (int round = 0; round < 20; round++) {
        update(&a, &b, round, NULL);
        update_series(&first, &step, round);
    }
    EXPECT(words_are(a, first, step, NULL));
    EXPECT_EQ(log_lines_with(""), 0);
}

SIM_VARIANTS(steps_runs_and_tasks_take_turns_in_that_order, 6) {
    sim.no_graphs = variant == 5;
    start_shuffled(3);
    word_buffer a = ordered_words("a", WORDS, 0), b = ordered_words("b", WORDS, 0);
    lp_plan *plans[] = {new_plan(), new_plan()};
    for (int round = 0; round < 8; round++)
        update(&a, &b, round, plans[round / 4]);
    uint32_t first = 0, step = 1;
    for (int turn = 0; turn < 3; turn++) {
        RUN(plans[0]);
        RUN(plans[1]);
        update(&a, &b, 8, NULL);
        for (int round = 0; round < 9; round++)
            update_series(&first, &step, round);
    }
    lp_plan_release(plans[0]);
    lp_plan_release(plans[1]);
    EXPECT(words_are(a, first, step, NULL));
    EXPECT_EQ(log_lines_with(""), 0);
}

static void add_four_terms(word_buffer sum, int devices, lp_plan *plan) {
    for (int i = 0; i < 4; i++)
        MAP(i % devices, sum, sum, 1, 1u << i, .plan = plan);
}

SIM_VARIANTS(four_updates_without_edges_give_their_sum, 6) {
    int devices = 1 << variant / 2;
    start_shuffled(devices);
    for (int attempt = 0; attempt < 20; attempt++) {
        word_buffer sum = ordered_words("sum", WORDS, 0);
        lp_plan *plan = variant % 2 ? new_plan() : NULL;
        add_four_terms(sum, devices, plan);
        if (plan)
            RUN(plan);
        lp_plan_release(plan);
        EXPECT(words_are(sum, 15, 1, NULL));
    }
    EXPECT_EQ(log_lines_with(""), 0);
}

SIM_TEST(readers_run_together_and_a_writer_follows_them_on_the_gpu) {
    start(2);
    word_buffer words = ordered_words("words", WORDS, 0);
    HOLD(0, 0, words, LP_CUDA_READ);
    EXPECT_DONE(NOTHING(1, USING(words, LP_CUDA_READ)));
    lp_task *writer = MAP(1, words, words, 1, 1);
    await_enqueued(1, writer);
    cudasim_settle();
    EXPECT_EQ(STATS(1).kernels, 1);
    cudasim_open_gate(0);
    EXPECT(words_are(words, 1, 1, NULL));
}

SIM_TEST(the_steps_of_an_ordered_buffer_make_one_graph) {
    start(1);
    word_buffer a = ordered_words("a", WORDS, 0), b = ordered_words("b", WORDS, 0);
    lp_plan *plan = new_plan();
    for (int i = 0; i < 20; i++)
        NOTHING(0, USING(a, LP_CUDA_READ), .plan = plan);
    MAP(0, b, a, 2, 0, .plan = plan);
    MAP(0, a, a, 1, 1, .plan = plan);
    RUN(plan);
    RUN(plan);
    EXPECT(words_are(b, 2, 2, NULL) && words_are(a, 2, 1, NULL));
    EXPECT_EQ(cudasim_calls("cuGraphLaunch"), 2);
    EXPECT_EQ(cudasim_calls("cuLaunchKernel"), 0);
    lp_plan_release(plan);
}

/* Each step has its one parent for several reasons. */
SIM_TEST(ordered_steps_for_any_device_make_one_graph_too) {
    start(2);
    word_buffer a = ordered_words("a", WORDS, 0), b = ordered_words("b", WORDS, 0);
    lp_plan *plan = new_plan();
    for (int i = 0; i < 3; i++)
        MAP(ANY, a, b, 1, 2, AFTER(MAP(ANY, b, a, 1, 1, .plan = plan)), .plan = plan);
    RUN(plan);
    RUN(plan);
    EXPECT(words_are(a, 18, 1, NULL));
    EXPECT_EQ(cudasim_calls("cuGraphLaunch"), 2);
    EXPECT_EQ(cudasim_calls("cuLaunchKernel"), 0);
    lp_plan_release(plan);
}

static int add_many(void *arg, size_t begin, size_t end) {
    const word_buffer *words = arg;
    for (size_t i = begin; i < end; i++)
        MAP((int)(i % 2), *words, *words, 1, 1);
    return 0;
}

SIM_TEST(threads_may_submit_at_once) {
    pool = new_shaped_pool(EIGHT_THREADS);
    start(2);
    word_buffer words = ordered_words("sum", WORDS, 0);
    EXPECT_OK(lp_for(pool, 100, add_many, &words, OPTIONS(.grain = 1)));
    EXPECT(words_are(words, 100, 1, NULL));
}

static counter dropped;

static void count_drop(void *data) {
    (void)data;
    dropped++;
}

static int fail_carrying(void *arg) {
    return lp_fail_carrying(FAILURE, 0, NULL, "kind", arg, count_drop);
}

/* A failure's object shows when its task is freed. */
SIM_TEST(a_buffer_that_is_only_read_lets_go_of_its_readers) {
    enum { READERS = 100 };
    start(1);
    dropped = 0;
    word_buffer words = ordered_words("scene", WORDS, 0);
    for (int i = 0; i < READERS; i++) {
        lp_task *reader;
        EXPECT_CUDA(lp_cuda_submit_host(cuda, fail_carrying, NULL,
                                        GPU_OPTIONS(USING(words, LP_CUDA_READ)), &reader));
        EXPECT_EQ(wait_and_release(reader), FAILURE);
    }
    AWAIT(dropped >= READERS - 8);
    lp_cuda_buffer_release(words.buffer);
    AWAIT(dropped == READERS);
}

/* ---- Failures ---- */

static int refuse(void *arg, int device, lp_cuda_stream stream) {
    (void)arg, (void)device, (void)stream;
    return FAILURE;
}

SIM_VARIANTS(a_failed_writer_fails_its_readers_until_the_buffer_is_written_anew, 2) {
    start(1);
    word_buffer words = ordered_words("words", WORDS, 0), other = new_words("other", WORDS, 4);
    lp_task *gate = GATE(0, 0);
    lp_task *writer = CALLBACK(0, refuse, NULL, USING(words, LP_CUDA_WRITE), AFTER(gate));
    if (variant) {
        cudasim_open_gate(0);
        EXPECT_EQ(lp_wait(writer), FAILURE);
    }
    lp_task *reader = NOTHING(0, USING(words, LP_CUDA_READ));
    lp_task *updater = MAP(0, words, words, 1, 1);
    MAP(0, words, other, 1, 0);
    cudasim_open_gate(0);
    EXPECT(words_are(words, 4, 1, NULL));
    EXPECT(lp_wait(writer) == FAILURE && lp_wait(reader) == FAILURE && lp_wait(updater) == FAILURE);
}

SIM_VARIANTS(a_failed_reader_only_holds_the_next_writer_back, 2) {
    start(1);
    word_buffer words = ordered_words("words", WORDS, 0);
    lp_task *latch = LATCH(pool);
    lp_task *reader = variant
                          ? ON_HOST(fail_plainly, NULL, USING(words, LP_CUDA_READ), AFTER(latch))
                          : CALLBACK(0, refuse, NULL, USING(words, LP_CUDA_READ), AFTER(latch));
    MAP(0, words, words, 1, 1, AFTER(SUBMIT(pool, succeed, NULL, AFTER(latch))));
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT(words_are(words, 1, 1, NULL));
    EXPECT_EQ(lp_wait(reader), FAILURE);
}

/* The last writer follows the first only through the one between, which is cancelled, or fails to
 * make its stream wait. A task on another stream shows that the device has seen all three. */
SIM_VARIANTS(a_writer_that_never_runs_still_keeps_its_neighbours_apart, 2) {
    start(2);
    warm_up();
    word_buffer words = ordered_words("words", WORDS, 0);
    uint64_t kernels = STATS(1).kernels;
    await_enqueued(0, HOLD(0, 0, words, LP_CUDA_WRITE));
    lp_group *group = new_group();
    if (variant)
        cudasim_fail("cuStreamWaitEvent", 1, 1, 400);
    else
        lp_group_cancel(group);
    lp_task *middle = NOTHING(1, USING(words, LP_CUDA_WRITE), .group = group);
    lp_task *last = NOTHING(1, USING(words, LP_CUDA_WRITE));
    for (int i = 0; i < 3; i++)
        EXPECT_DONE(CALLBACK(1, NULL, NULL));
    cudasim_settle();
    EXPECT_EQ(STATS(1).kernels, kernels);
    cudasim_open_gate(0);
    EXPECT_DONE(last);
    EXPECT_EQ(lp_wait(middle), variant ? LP_ERR_GPU : LP_ERR_CANCELLED);
}

static int fail_if_set(void *word) {
    return *(uint32_t *)word ? FAILURE : 0;
}

SIM_TEST(a_failed_run_fails_the_tasks_that_read_its_buffer_but_not_the_next_run) {
    start(1);
    word_buffer words = ordered_words("film", WORDS, 0);
    lp_plan *plan = new_plan();
    lp_task *first = SUBMIT(pool, fail_if_set, plan_words(plan, 1), .plan = plan);
    MAP(0, words, words, 1, 1, AFTER(first), .plan = plan);
    lp_task *failed = RUN_WITH(plan, 1), *reader = ON_HOST(NULL, NULL, USING(words, LP_CUDA_READ));
    RUN_WITH(plan, 0);
    EXPECT(words_are(words, 1, 1, NULL));
    EXPECT(lp_wait(failed) == FAILURE && lp_wait(reader) == FAILURE);
    lp_plan_release(plan);
}

/* A progressive render is stopped, and its film is saved. The last good run is still held back. */
SIM_VARIANTS(a_task_recovers_what_the_runs_before_a_bad_one_wrote, 4) {
    start(2);
    word_buffer words = ordered_words("film", WORDS, 0);
    lp_plan *plan = new_plan();
    lp_task *first = SUBMIT(pool, fail_if_set, plan_words(plan, 1), .plan = plan);
    MAP(0, words, words, 1, 1, AFTER(first), .plan = plan);
    await_enqueued(0, HOLD(0, 0, words, LP_CUDA_READ));
    RUN_WITH(plan, 0);
    lp_task *bad = RUN_WITH(plan, variant % 2);
    if (variant % 2 == 0)
        lp_cancel(bad);
    lp_task *recovery = variant / 2 ? NOTHING(1, USING(words, LP_CUDA_RECOVER))
                                    : ON_HOST(NULL, NULL, USING(words, LP_CUDA_RECOVER));
    cudasim_open_gate(0);
    EXPECT_DONE(recovery);
    EXPECT_EQ(lp_wait(bad), variant % 2 ? FAILURE : LP_ERR_CANCELLED);
    EXPECT(words_are(words, 1, 1, NULL));
    lp_plan_release(plan);
}

SIM_VARIANTS(a_recovery_follows_the_writer_before_a_cancelled_one, 3) {
    start(2);
    word_buffer words = ordered_words("film", WORDS, 0);
    lp_task *latch = LATCH(pool);
    await_enqueued(0, HOLD(0, 0, words, LP_CUDA_READ));
    MAP(0, words, words, 1, 1);
    lp_task *bad = MAP(0, words, words, 1, 100, AFTER(latch));
    lp_task *recovery = variant < 2 ? NOTHING(variant, USING(words, LP_CUDA_RECOVER))
                                    : ON_HOST(NULL, NULL, USING(words, LP_CUDA_RECOVER));
    lp_cancel(bad);
    EXPECT_OK(lp_complete(latch, 0));
    allow_for_mistakes();
    EXPECT(lp_task_state(recovery) != LP_STATE_FINISHED);
    cudasim_open_gate(0);
    EXPECT_DONE(recovery);
    EXPECT_EQ(lp_wait(bad), LP_ERR_CANCELLED);
    EXPECT(words_are(words, 1, 1, NULL));
}

static int refuse_to_enqueue(void *arg, int device, lp_cuda_stream stream) {
    (void)arg, (void)device, (void)stream;
    return FAILURE;
}

/* The kernel runs in both variants, but only in the second has the device the only copy. */
SIM_VARIANTS(a_recovery_may_not_see_the_steps_of_a_batch_that_failed, 2) {
    start(1);
    word_buffer words = ordered_words("film", WORDS, 0);
    if (variant)
        MAP(0, words, words, 1, 0);
    lp_plan *plan = new_plan();
    CALLBACK(0, refuse_to_enqueue, NULL, AFTER(MAP(0, words, words, 1, 1, .plan = plan)),
             .plan = plan);
    EXPECT_EQ(lp_wait(RUN(plan)), FAILURE);
    EXPECT_DONE(ON_HOST(NULL, NULL, USING(words, LP_CUDA_RECOVER)));
    EXPECT_EQ(STATS(0).kernels, 1 + variant);
    EXPECT(words_are(words, (uint32_t)variant, 1, NULL));
    lp_plan_release(plan);
}

/* Without the recovery, each plan would pass the other's failure on for good. */
SIM_TEST(two_plans_that_share_a_buffer_go_on_after_a_failure_if_they_recover_it) {
    start(1);
    word_buffer words = ordered_words("film", WORDS, 0);
    lp_plan *plans[] = {new_plan(), new_plan()};
    for (int i = 0; i < 2; i++) {
        lp_task *first = SUBMIT(pool, fail_if_set, plan_words(plans[i], 1), .plan = plans[i]);
        NOTHING(0, USING(words, LP_CUDA_RECOVER), AFTER(first), .plan = plans[i]);
        MAP(0, words, words, 1, 1, .plan = plans[i]);
    }
    lp_task *runs[4];
    for (unsigned i = 0; i < LENGTH(runs); i++)
        runs[i] = RUN_WITH(plans[i % 2], i == 1);
    for (unsigned i = 0; i < LENGTH(runs); i++)
        EXPECT_EQ(lp_wait(runs[i]), i == 1 ? FAILURE : 0);
    EXPECT(words_are(words, 3, 1, NULL));
    lp_plan_release(plans[0]);
    lp_plan_release(plans[1]);
}

SIM_TEST(a_cancelled_run_still_keeps_its_neighbours_apart) {
    start(2);
    warm_up();
    word_buffer words = ordered_words("words", WORDS, 0);
    lp_plan *plan = new_plan();
    NOTHING(1, USING(words, LP_CUDA_WRITE), .plan = plan);
    uint64_t kernels = STATS(1).kernels;
    await_enqueued(0, HOLD(0, 0, words, LP_CUDA_WRITE));
    lp_task *run = RUN(plan), *last = NOTHING(1, USING(words, LP_CUDA_WRITE));
    lp_cancel(run);
    for (int i = 0; i < 3; i++)
        EXPECT_DONE(CALLBACK(1, NULL, NULL));
    cudasim_settle();
    EXPECT_EQ(STATS(1).kernels, kernels);
    cudasim_open_gate(0);
    EXPECT_DONE(last);
    EXPECT_EQ(lp_wait(run), LP_ERR_CANCELLED);
    EXPECT_EQ(STATS(1).kernels, kernels + 1);
    lp_plan_release(plan);
}

static int wait_for_a_reader(void *arg) {
    const word_buffer *words = arg;
    return lp_wait(NOTHING(0, USING(*words, LP_CUDA_READ)));
}

SIM_VARIANTS(a_writer_that_waits_for_a_later_user_is_told_of_the_deadlock, 2) {
    start(1);
    word_buffer words = ordered_words("words", WORDS, 0);
    lp_plan *plan = variant ? new_plan() : NULL;
    lp_task *writer =
        ON_HOST(wait_for_a_reader, &words, USING(words, LP_CUDA_READ_WRITE), .plan = plan);
    EXPECT_EQ(lp_wait(plan ? RUN(plan) : writer), LP_ERR_DEADLOCK);
    lp_plan_release(plan);
}

/* The buffer holds the task's last handle, until it is written anew or goes. */
SIM_VARIANTS(a_failure_that_nobody_sees_is_logged_once, 3) {
    start(1);
    word_buffer words = ordered_words("words", WORDS, 0);
    EXPECT_CUDA(lp_cuda_submit(cuda, 0, refuse, NULL,
                               GPU_OPTIONS(USING(words, LP_CUDA_WRITE), .name = "lost"), NULL));
    if (variant == 0)
        EXPECT_DONE(NOTHING(0, USING(words, LP_CUDA_WRITE)));
    else if (variant == 1)
        lp_cuda_buffer_release(words.buffer);
    else
        close_manager();
    AWAIT(log_lines_with("\"lost\"") > 0);
    close_manager();
    EXPECT_EQ(log_lines_with(""), 1);
}

/* ---- Reports for other buffers ---- */

/* The devices are held, so that all four are under way together. */
SIM_VARIANTS(four_updates_without_edges_are_reported, 4) {
    int devices = variant / 2 ? 4 : 1;
    start(devices);
    warm_up();
    word_buffer sum = new_words("sum", WORDS, 0);
    lp_plan *plan = variant % 2 ? new_plan() : NULL;
    for (int device = 0; device < devices; device++)
        cudasim_hold(device);
    add_four_terms(sum, devices, plan);
    if (plan)
        RUN(plan);
    lp_plan_release(plan);
    AWAIT(REPORTS > 0);
    for (int device = 0; device < devices; device++)
        cudasim_release(device);
    close_manager();
    EXPECT_EQ(log_lines_with("buffer \"sum\" is used by kernel affine"), 1);
    cudasim_clear_violations(); /* the simulator may have seen the race too */
}

static int hold_the_submit_thread(void *gate, int device, lp_cuda_stream stream) {
    (void)device, (void)stream;
    return pass_gate(gate);
}

/* A buffer has only one report, which must not go with the task. */
SIM_TEST(a_user_that_is_cancelled_in_its_queue_is_still_reported) {
    start(2);
    word_buffer words = new_words("film", WORDS, 0);
    struct gate gate = {0};
    CALLBACK(1, hold_the_submit_thread, &gate);
    await_count(&gate.entered, 1);
    HOLD(0, 0, words, LP_CUDA_WRITE);
    lp_task *second = NOTHING(1, USING(words, LP_CUDA_WRITE));
    lp_cancel(second);
    gate.open = 1;
    EXPECT_EQ(lp_wait(second), LP_ERR_CANCELLED);
    cudasim_open_gate(0);
    EXPECT_EQ(REPORTS, 1);
}

SIM_VARIANTS(two_unordered_users_are_reported_once_if_one_writes, 4) {
    start(2);
    word_buffer words = new_words("film", WORDS, 0);
    lp_cuda_access first = variant & 1 ? LP_CUDA_WRITE : LP_CUDA_READ;
    lp_cuda_access second = variant & 2 ? LP_CUDA_WRITE : LP_CUDA_READ;
    lp_task *tasks[] = {HOLD(0, 0, words, first, .name = "one"),
                        NOTHING(1, USING(words, second), .name = "other"),
                        NOTHING(1, USING(words, second))};
    cudasim_open_gate(0);
    for (size_t i = 0; i < LENGTH(tasks); i++)
        EXPECT_DONE(tasks[i]);
    EXPECT_EQ(log_lines_with("buffer \"film\" is used by kernel gate of task \"one\" and by kernel "
                             "nothing of task \"other\" in no order"),
              variant != 0);
    EXPECT_EQ(REPORTS, variant != 0);
}

SIM_TEST(a_host_task_is_a_user_too) {
    start(1);
    word_buffer words = new_words("film", WORDS, 0);
    struct gate gate = {0};
    lp_task *reader = ON_HOST(pass_gate, &gate, USING(words, LP_CUDA_READ));
    await_count(&gate.entered, 1);
    EXPECT_DONE(NOTHING(0, USING(words, LP_CUDA_WRITE)));
    gate.open = 1;
    EXPECT_DONE(reader);
    EXPECT_EQ(log_lines_with("is used by host callback and by kernel nothing"), 1);
}

static lp_task *through_a_stream(lp_task *task) {
    EXPECT_CUDA(lp_cuda_stream_wait_task(cuda, 0, NULL, task));
    EXPECT_CUDA(lp_cuda_task_from_stream(cuda, 0, NULL, NULL, &task));
    return keep(task);
}

SIM_VARIANTS(users_that_are_ordered_in_any_way_are_not_reported, 5) {
    sim.default_stream = 1;
    start(2);
    word_buffer words = new_words("film", WORDS, 0);
    lp_task *first = HOLD(0, 0, words, LP_CUDA_WRITE), *between = first;
    if (variant == 1)
        between = NOTHING(0, AFTER(NOTHING(1, AFTER(NOTHING(1), first)), NOTHING(0)));
    else if (variant == 2)
        between = SUBMIT(pool, succeed, NULL, AFTER(first));
    else if (variant == 3)
        between = SUBMIT(pool, wait_for_task, first);
    else if (variant == 4)
        between = through_a_stream(first);
    lp_task *last = NOTHING(0, USING(words, LP_CUDA_READ_WRITE), AFTER(between));
    if (variant != 2 && variant != 3)
        await_enqueued(0, last);
    cudasim_open_gate(0);
    EXPECT_DONE(last);
    EXPECT_DONE(NOTHING(1, USING(words, LP_CUDA_WRITE)));
    EXPECT_EQ(log_lines_with(""), 0);
}

/* A diamond, whose sides are unordered, with two more steps in one side. */
SIM_VARIANTS(unordered_steps_of_one_batch_are_reported, 4) {
    start(1);
    word_buffer words = new_words("film", WORDS, 0);
    lp_plan *plan = new_plan();
    lp_cuda_access left = variant & 1 ? LP_CUDA_WRITE : LP_CUDA_READ;
    lp_cuda_access right = variant & 2 ? LP_CUDA_WRITE : LP_CUDA_READ;
    lp_task *top = NOTHING(0, USING(words, LP_CUDA_WRITE), .plan = plan);
    lp_task *one = NOTHING(0, USING(words, left), AFTER(top), .name = "left", .plan = plan);
    lp_task *other = NOTHING(0, AFTER(top), .plan = plan);
    other = NOTHING(0, USING(words, right), AFTER(other), .name = "right", .plan = plan);
    other = NOTHING(0, AFTER(other), .plan = plan);
    NOTHING(0, USING(words, LP_CUDA_WRITE), AFTER(one, other), .plan = plan);
    RUN(plan);
    EXPECT_DONE(RUN(plan));
    EXPECT_EQ(log_lines_with("\"left\" and by kernel nothing of task \"right\""), variant != 0);
    EXPECT_EQ(REPORTS, variant != 0);
    lp_plan_release(plan);
}

SUITE("cuda ordered buffers")
