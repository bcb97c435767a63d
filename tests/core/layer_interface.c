/* What src/pool/layer.h offers the layers above the scheduler. */
#include "base/process.h"
#include "pool/layer.h"
#include "support/asleep.h"
#include "support/fixture.h"
#include "support/process.h"

SUITE("layer interface")

static const char tag, other_tag;
static counter calls, drops;

static void drop(void *data) {
    count_call(data);
}

static int complete_owned(void *arg, lp_task *task) {
    count_call(arg);
    return lp__complete_owned(task, 0, 0, NULL);
}

static lp_task *submit_owned(lp_start_fn *start, lp_task *ordered_after,
                             const lp_task_options *options) {
    lp__ownership ownership = {
        .tag = &tag, .data = &drops, .drop = drop, .ordered_after = ordered_after};
    lp_task *task = NULL;
    EXPECT_OK(lp__submit_owned(pool, start, &calls, options, &ownership, &task));
    return task;
}

static void await_call(lp_task *task) {
    while (!calls)
        EXPECT_EQ(lp_wait_timeout(task, MILLISECOND, NULL), LP_ERR_TIMEOUT);
}

/* ---- Owned tasks ---- */

POOL_TEST(only_its_layer_ends_an_owned_task) {
    lp_task *task = keep(submit_owned(count_start, NULL, NULL));
    await_call(task);
    EXPECT_EQ(lp_complete(task, 0), LP_ERR_INVALID);
    EXPECT_EQ(lp_complete_with(task, 1, 2, "3"), LP_ERR_INVALID);
    EXPECT_OK(lp__complete_owned(task, LP_ERR_IO, 28, "full"));
    EXPECT_EQ(lp__complete_owned(task, 0, 0, NULL), LP_ERR_STATE);
    EXPECT_EQ(lp_wait(task), LP_ERR_IO);
    lp_failure failure;
    EXPECT_OK(lp_task_failure(task, &failure));
    EXPECT_EQ(failure.code, 28);
    EXPECT_TEXT(failure.message, "full");
}

POOL_TEST(owner_data_needs_the_tag_and_goes_with_the_last_handle) {
    lp_task *task = submit_owned(complete_owned, NULL, NULL);
    EXPECT(lp__owner_data(task, &tag) == &drops);
    EXPECT(!lp__owner_data(task, &other_tag));
    EXPECT(!lp__owner_data(LATCH(pool), &tag));
    EXPECT(!lp__owner_data(SUBMIT(pool, succeed, NULL), &tag));
    EXPECT(!lp__owner_data(NULL, &tag));
    lp_retain(task);
    EXPECT_OK(wait_and_release(task));
    destroy_pool(pool);
    EXPECT_EQ(drops, 0);
    lp_release(task);
    EXPECT_EQ(drops, 1);
}

POOL_TEST(a_refused_owned_task_drops_nothing) {
    lp__ownership ownership = {.tag = &tag, .data = &drops, .drop = drop};
    EXPECT_EQ(
        lp__submit_owned(pool, never_start, NULL, OPTIONS(.after_count = 1), &ownership, NULL),
        LP_ERR_INVALID);
    destroy_pool(pool);
    EXPECT_EQ(drops, 0);
}

POOL_TEST(ordered_after_orders_without_passing_a_failure_on) {
    lp_task *latch = LATCH(pool), *earlier = SUBMIT(pool, fail_plainly, NULL, AFTER(latch));
    lp_task *task = keep(submit_owned(complete_owned, earlier, NULL));
    lp_task *skipped = keep(submit_owned(never_start, task, OPTIONS(AFTER(earlier))));
    EXPECT_BLOCKED(task);
    EXPECT_EQ(calls, 0);
    occupy_workers(pool, variant);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(run_as_task(pool, wait_for_task, task));
    EXPECT_EQ(lp_wait(skipped), FAILURE);
    EXPECT_OK(wait_and_release(submit_owned(complete_owned, earlier, NULL)));
    EXPECT_EQ(calls, 2);
}

static int complete_once_started(void *arg) {
    await_count(&calls, 1);
    await_others_asleep();
    calls++;
    return lp__complete_owned(arg, 0, 0, NULL);
}

POOL_TEST(destroy_lets_an_owned_task_start_and_waits_for_it) {
    lp_task *task = keep(submit_owned(count_start, LATCH(pool), NULL));
    pthread_t device = start_thread(complete_once_started, task);
    destroy_pool(pool);
    EXPECT_EQ(calls, 2);
    EXPECT_OK(lp_wait(task) || join_thread(device));
}

POOL_TEST(a_layer_sees_a_cancel_of_the_task_or_its_group) {
    for (int whole_group = 0; whole_group < 2; whole_group++) {
        calls = 0;
        lp_group *group = new_group();
        lp_task *task = keep(submit_owned(count_start, NULL, OPTIONS(.group = group)));
        await_call(task);
        EXPECT(!lp__cancel_requested(task));
        if (whole_group)
            EXPECT_OK(lp_group_cancel(group));
        else
            lp_cancel(task);
        EXPECT(lp__cancel_requested(task));
        EXPECT_OK(lp__complete_owned(task, 0, 0, NULL));
        EXPECT_EQ(lp_wait(task), LP_ERR_CANCELLED);
    }
}

POOL_TEST(without_start_neither_a_cancel_nor_a_failed_parent_ends_an_owned_task) {
    lp_task *cancelled = keep(submit_owned(NULL, NULL, NULL));
    lp_task *orphan =
        keep(submit_owned(NULL, NULL, OPTIONS(AFTER(SUBMIT(pool, fail_plainly, NULL)))));
    lp_cancel(cancelled);
    EXPECT_BLOCKED(cancelled);
    EXPECT_BLOCKED(orphan);
    EXPECT_OK(lp__complete_owned(cancelled, 0, 0, NULL) || lp__complete_owned(orphan, 0, 0, NULL));
    EXPECT_EQ(lp_wait(cancelled), LP_ERR_CANCELLED);
    EXPECT_EQ(lp_wait(orphan), FAILURE);
}

SHAPE_TEST(the_cancel_count_changes_for_groups_and_owned_tasks, NO_WORKERS) {
    lp_task *task = keep(submit_owned(never_start, NULL, NULL));
    unsigned before = lp__cancel_count();
    lp_cancel(task);
    EXPECT(lp__cancel_count() != before);
    before = lp__cancel_count();
    EXPECT_OK(lp_group_cancel(new_group()));
    EXPECT(lp__cancel_count() != before);
}

enum { STARTS = SCALED(5000) };

static int restart_until_done(void *arg, lp_task *task) {
    if (++*(counter *)arg == STARTS)
        return lp__complete_owned(task, 0, 0, NULL);
    lp__restart_owned(task);
    return 0;
}

POOL_TEST(a_restart_calls_start_once_more_even_for_a_lone_waiter) {
    EXPECT_OK(wait_and_release(submit_owned(restart_until_done, NULL, NULL)));
    EXPECT_EQ(calls, STARTS);
    calls = 0;
    occupy_workers(pool, variant);
    lp_task *task = keep(submit_owned(restart_until_done, NULL, NULL));
    EXPECT_OK(lp__wait_related(SUBMIT(pool, succeed, NULL, AFTER(task))));
    EXPECT_EQ(calls, STARTS);
}

/* ---- Waits and failures that leave the log alone ---- */

POOL_TEST(a_reported_failure_is_never_logged) {
    lp_task *task = submit_owned(NULL, NULL, NULL);
    DETACH(pool, never_run, NULL, AFTER(task));
    EXPECT_OK(lp__complete_reported(task, LP_ERR_GPU, 700, "sticky"));
    lp_release(task);
    destroy_pool(pool);
    EXPECT_EQ(log_lines_with(""), 0);
}

POOL_TEST(quiet_waits_and_ordering_edges_do_not_observe_a_failure) {
    int status = 0;
    lp_task *task = submit_task(pool, fail_plainly, NULL, OPTIONS(.name = "unseen"));
    EXPECT_OK(lp__wait_related(task));
    EXPECT_OK(lp__wait_quietly(task, &status));
    EXPECT_EQ(status, FAILURE);
    EXPECT_OK(wait_and_release(submit_owned(complete_owned, task, NULL)));
    lp_release(task);
    destroy_pool(pool);
    EXPECT_EQ(log_lines_with("unseen"), 1);
}

POOL_TEST(a_related_wait_runs_nothing_else_outside_a_task) {
    occupy_workers(pool, variant);
    lp_task *unrelated = SUBMIT(pool, succeed, NULL, .priority = LP_PRIORITY_HIGH);
    lp_task *parent = SUBMIT(pool, count_call, &calls);
    EXPECT_OK(lp__wait_related(SUBMIT(pool, count_call, &calls, AFTER(parent))));
    EXPECT_EQ(calls, 2);
    EXPECT_EQ(lp_task_state(unrelated), LP_STATE_READY);
}

/* ---- Pools ---- */

SHAPE_TEST(only_null_resolves_to_the_default_pool, NO_WORKERS) {
    lp_pool *first = NULL, *second = NULL, *own = pool;
    EXPECT_OK(lp__pool_resolve(&first) || lp__pool_resolve(&second) || lp__pool_resolve(&own));
    EXPECT(first && first == second && first != pool && own == pool);
    EXPECT_EQ(lp_pool_threads(first), lp__default_threads());
    EXPECT_OK(lp_pool_destroy(NULL));
}

static counter numbers_seen;

static int note_worker_number(void *arg, size_t begin, size_t end) {
    numbers_seen |= 1L << lp__worker_number();
    return meet_range(arg, begin, end);
}

POOL_TEST(the_worker_count_is_exact_and_workers_are_numbered_from_one) {
    static const unsigned counts[] = {3, 1, 0, 5, 0, 2};
    for (size_t i = 0; i < LENGTH(counts); i++) {
        EXPECT_OK(lp__pool_set_workers(pool, counts[i]));
        EXPECT_EQ(lp__pool_workers(pool), counts[i]);
        struct meeting all = {.parties = counts[i] + 1};
        numbers_seen = 0;
        lp_task *loop = SUBMIT_FOR(pool, all.parties, note_worker_number, &all, .grain = 1);
        await_count(&all.arrived, counts[i]);
        await_others_asleep();
        EXPECT_EQ(all.arrived, counts[i]);
        EXPECT_OK(lp_wait(loop));
        EXPECT_EQ(numbers_seen, (1L << all.parties) - 1);
    }
}

static int return_worker_number(void *arg) {
    return arg ? run_as_task(arg, return_worker_number, NULL) : (int)lp__worker_number();
}

SHAPE_TEST(a_worker_has_no_number_in_another_pool, ONE_THREAD) {
    lp_task *home = SUBMIT(pool, return_worker_number, NULL);
    lp_task *away = SUBMIT(pool, return_worker_number, new_shaped_pool(NO_WORKERS));
    await_finished(home);
    await_finished(away);
    EXPECT_EQ(lp_wait(home), 1);
    EXPECT_EQ(lp_wait(away), 0);
}

static struct gate gate;

static int remove_all_workers(void *arg) {
    EXPECT_OK(lp__pool_set_workers(pool, 0));
    return count_call(arg);
}

WORKER_TEST(removing_workers_waits_for_them_except_inside_the_pool) {
    lp_task *busy = SUBMIT(pool, pass_gate, &gate);
    await_count(&gate.entered, 1);
    pthread_t remover = start_thread(remove_all_workers, &calls);
    await_others_asleep();
    EXPECT_EQ(calls, 0);
    EXPECT_GE(lp__pool_workers(pool), 1);
    gate.open = 1;
    EXPECT_OK(join_thread(remover));
    EXPECT_EQ(lp_task_state(busy), LP_STATE_FINISHED);

    EXPECT_OK(lp__pool_set_workers(pool, 2));
    await_finished(SUBMIT(pool, remove_all_workers, &calls));
}

static bool is_set(void *arg) {
    return *(counter *)arg != 0;
}

static int help_with_unrelated_work(void *arg) {
    DETACH(pool, count_call, arg);
    return lp__help_until(pool, is_set, arg);
}

/* The helper wakes too often to be seen asleep together with all the workers. */
static int set_once_asleep(void *arg) {
    for (int rounds = 0; !thread_is_asleep(getpid());)
        back_off(&rounds);
    return count_call(arg);
}

POOL_TEST(help_until_runs_any_work_and_needs_no_signal) {
    occupy_workers(pool, variant);
    EXPECT_OK(run_as_task(pool, help_with_unrelated_work, &calls));
    EXPECT_EQ(calls, 1);
    pthread_t setter = start_thread(set_once_asleep, &drops);
    EXPECT_OK(lp__help_until(pool, is_set, &drops));
    EXPECT_EQ(drops, 1);
    EXPECT_OK(join_thread(setter));
}

SHAPE_TEST(help_until_asks_between_callbacks, NO_WORKERS) {
    SUBMIT_FOR(pool, 100, count_units, &calls, .grain = 1);
    EXPECT_OK(lp__help_until(pool, is_set, &calls));
    EXPECT_EQ(calls, 1);
}

/* ---- Polling, as for a GPU that other work keeps busy ---- */

static bool poll_for_good(void *data, uint64_t *state) {
    (void)data, ++*state;
    return true;
}

static lp_task *submit_polled(lp_start_fn *start, const lp_task_options *options) {
    lp__ownership ownership = {.tag = &tag, .poll = poll_for_good};
    lp_task *task = NULL;
    EXPECT_OK(lp__submit_owned(pool, start, &calls, options, &ownership, &task));
    return keep(task);
}

POOL_TEST(a_waiter_that_polls_still_runs_a_parent_in_another_pool) {
    lp_task *parent = SUBMIT(new_shaped_pool(NO_WORKERS), succeed, NULL);
    EXPECT_OK(lp_wait(submit_polled(complete_owned, OPTIONS(AFTER(parent)))));
}

static lp_task *polled;
static counter holders;

static int hold_or_seek_a_slot(void *number, size_t begin, size_t end) {
    (void)begin, (void)end;
    bool seeks = AS_NUMBER(number) == 2;
    await_count(&holders, seeks ? 2 : 0);
    EXPECT_GE(lp_slot(), 0);
    holders++;
    return seeks ? lp__complete_owned(polled, 0, 0, NULL) : lp_wait(polled);
}

static int enter_the_pool(void *number) {
    return lp_for(pool, 1, hold_or_seek_a_slot, number, NULL);
}

TEST(a_waiter_that_polls_still_gives_its_slot_to_a_seeker) {
    pool = new_pool((lp_pool_options){.no_workers = 1, .slots = 2});
    polled = submit_polled(NULL, NULL);
    run_threads(3, enter_the_pool);
}

/* ---- The process ---- */

static int check_epochs(void *arg) {
    static unsigned ancestors[3];
    long generation = AS_NUMBER(arg);
    for (long i = 0; i < generation; i++)
        EXPECT(lp__fork_epoch != ancestors[i]);
    if (generation == LENGTH(ancestors))
        return 0;
    ancestors[generation] = lp__fork_epoch;
    EXPECT_OK(run_in_child(check_epochs, AS_ARG(generation + 1)));
    EXPECT_EQ(lp__fork_epoch, ancestors[generation]);
    return 0;
}

TEST(each_generation_has_its_own_fork_epoch) {
    EXPECT_OK(lp__process_prepare());
    EXPECT_OK(lp__process_prepare());
    check_epochs(AS_ARG(0));
}
