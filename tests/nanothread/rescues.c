/* Clients that block on tasks which they have released, as OpenEXR does, and the thread ids of the
 * spares that come to run those tasks. */
#include "nanothread/support/client.h"

#include <pthread.h>
#include <semaphore.h>

static const uint32_t sizes[] = {1, 2, 3, 8};
enum { SIZES = sizeof sizes / sizeof *sizes, LARGEST = 8 };

static void post(uint32_t index, void *semaphore) {
    (void)index;
    sem_post(semaphore);
}

static void take(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0) {
    }
}

static void write_file(uint32_t index, void *written) {
    sem_t compressed;
    sem_init(&compressed, 0, 0);
    for (int block = 0; block < 3; block++) {
        task_release(start(NULL, post, &compressed));
        take(&compressed);
    }
    sem_destroy(&compressed);
    count_unit(index, written);
}

START_TEST(a_lone_write_finishes_with_no_further_call) {
    pool_set_size(NULL, sizes[_i], 1);
    int written = 0;
    lp_task *write = start(NULL, write_file, &written);
    await(&written, 1);
    task_wait_and_release(write);
}
END_TEST

/* There are more of them than a pool may have spares. */
START_TEST(any_number_of_writes_finish_beside_one_on_the_caller) {
    enum { WRITES = 600 };
    pool_set_size(NULL, sizes[_i], 1);
    int written = 0;
    for (int i = 0; i < WRITES; i++)
        task_release(start(NULL, write_file, &written));
    write_file(0, &written);
    pool_destroy(NULL);
    ck_assert_int_eq(written, WRITES + 1);
}
END_TEST

/* ---- Thread ids ---- */

static uint32_t size;
static int users[LARGEST], clashes;
static int sums[LARGEST]; /* plain, as Dr.Jit's are, so TSan checks the hand-over of an id */

static uint32_t begin_using_id(void) {
    uint32_t id = pool_thread_id();
    if (id >= size)
        ck_abort_msg("id %u in a pool of size %u", id, size);
    sums[id]++;
    if (add(&users[id], 1) != 1)
        add(&clashes, 1);
    return id;
}

static void end_using_id(uint32_t id) {
    if (pool_thread_id() != id)
        add(&clashes, 1);
    add(&users[id], -1);
    sums[id]++;
}

static void assert_ids_were_used(int times) {
    int total = 0;
    for (int id = 0; id < LARGEST; id++)
        total += sums[id];
    ck_assert_int_eq(clashes, 0);
    ck_assert_int_eq(total, 2 * times);
}

static void block_with_id(uint32_t index, void *arg) {
    blocker *b = arg;
    uint32_t id = begin_using_id();
    count_unit(index, &b->entered);
    await(&b->freed, 1);
    end_using_id(id);
}

static int asking;

static void announce_and_block_with_id(uint32_t index, void *b) {
    count_unit(index, &asking);
    block_with_id(index, b);
}

START_TEST(spares_borrow_the_ids_of_blocked_workers_and_wait_when_none_is_left) {
    pool_set_size(NULL, size = sizes[_i], 1);
    blocker workers[LARGEST], kernel = {0};
    for (uint32_t i = 1; i < size; i++)
        hold(NULL, &workers[i]);
    kernel.task = start_loop(NULL, NULL, size + 2, announce_and_block_with_id, &kernel);
    await(&asking, (int)size + 2);
    await(&kernel.entered, (int)size);
    ck_assert_int_eq(peek(&kernel.entered), size);
    let_go(&kernel);
    for (uint32_t i = 1; i < size; i++)
        let_go(&workers[i]);
    assert_ids_were_used((int)size + 2);
}
END_TEST

static void use_id(uint32_t index, void *calls) {
    count_unit(index, calls);
    end_using_id(begin_using_id());
}

static void *free_once_asked(void *b) {
    await(&asking, 1);
    await_others_asleep();
    add(&((blocker *)b)->freed, 1);
    return NULL;
}

START_TEST(an_inline_task_does_not_share_id_0_with_a_spare) {
    pool_set_size(NULL, size = 1, 1);
    blocker kernel = {0};
    kernel.task = start(NULL, block_with_id, &kernel);
    await(&kernel.entered, 1);
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, free_once_asked, &kernel), 0);
    ck_assert(!task_submit_dep(NULL, NULL, 0, 1, use_id, &asking, 0, NULL, 0, 0));
    pthread_join(thread, NULL);
    task_wait_and_release(kernel.task);
    assert_ids_were_used(2);
}
END_TEST

static void wait_for_child_on_a_spare(uint32_t index, void *arrived) {
    uint32_t id = begin_using_id();
    count_unit(index, arrived);
    await(arrived, (int)size);
    int started = 0;
    lp_task *child = start(NULL, use_id, &started);
    await(&started, 1);
    end_using_id(id);
    task_wait_and_release(child);
    if (begin_using_id() != id)
        add(&clashes, 1);
    end_using_id(id);
}

START_TEST(a_wait_lends_its_id_and_gets_the_same_one_back) {
    pool_set_size(NULL, size = sizes[_i], 1);
    int arrived = 0;
    task_wait_and_release(start_loop(NULL, NULL, size, wait_for_child_on_a_spare, &arrived));
    assert_ids_were_used(3 * (int)size);
}
END_TEST

START_TEST(ids_stay_apart_while_writes_bring_spares_and_send_them_away) {
    enum { ROUNDS = 20, UNITS = 500 };
    pool_set_size(NULL, size = sizes[_i], 1);
    int written = 0, calls = 0;
    for (int round = 1; round <= ROUNDS; round++) {
        for (uint32_t i = 0; i < size; i++)
            task_release(start(NULL, write_file, &written));
        lp_task *kernel = start_loop(NULL, NULL, UNITS, use_id, &calls);
        await(&calls, (round - 1) * UNITS + 1);
        task_wait_and_release(kernel);
    }
    pool_destroy(NULL);
    assert_ids_were_used(ROUNDS * UNITS);
}
END_TEST

static bool a_spare_gets_an_id(void *arg) {
    static blocker kernel;
    users[0] = 0;
    task_release(start(NULL, block_with_id, &kernel));
    await(&kernel.entered, 1);
    return arg == NULL;
}

START_TEST(ids_that_were_held_at_a_fork_are_free_in_the_child) {
    pool_set_size(NULL, size = 1, 1);
    blocker kernel = {0};
    kernel.task = start(NULL, block_with_id, &kernel);
    await(&kernel.entered, 1);
    assert_in_child(a_spare_gets_an_id, NULL);
    let_go(&kernel);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite;
    TCase *tests = new_suite("nanothread: rescues", &suite);
    tcase_add_loop_test(tests, a_lone_write_finishes_with_no_further_call, 0, SIZES);
    tcase_add_loop_test(tests, any_number_of_writes_finish_beside_one_on_the_caller, 0, SIZES);
    tcase_add_loop_test(tests, spares_borrow_the_ids_of_blocked_workers_and_wait_when_none_is_left,
                        0, SIZES);
    tcase_add_test(tests, an_inline_task_does_not_share_id_0_with_a_spare);
    tcase_add_loop_test(tests, a_wait_lends_its_id_and_gets_the_same_one_back, 0, SIZES);
    tcase_add_loop_test(tests, ids_stay_apart_while_writes_bring_spares_and_send_them_away, 0,
                        SIZES);
    if (!UNDER_TSAN)
        tcase_add_test(tests, ids_that_were_held_at_a_fork_are_free_in_the_child);
    return suite;
}
