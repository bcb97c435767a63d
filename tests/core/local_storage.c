/* lp_local. The linker sends the library's posix_memalign through the wrapper here. */
#include "support/fixture.h"
#include "support/process.h"

#include <errno.h>
#include <pool/local.h>
#include <stdlib.h>

SUITE("storage for each thread")

static counter refused_allocation, made, dropped;
static lp_local *local;

int __real_posix_memalign(void **out, size_t alignment, size_t size);
int __wrap_posix_memalign(void **out, size_t alignment, size_t size) {
    if (atomic_load_explicit(&refused_allocation, memory_order_relaxed) && !--refused_allocation)
        return ENOMEM;
    return __real_posix_memalign(out, alignment, size);
}

static int count_made(void *arg, void *value) {
    EXPECT(arg == &made && *(long *)value == 0 && (uintptr_t)value % 64 == 0);
    made++;
    return 0;
}

static void count_dropped(void *value) {
    (void)value;
    dropped++;
}

static lp_local *new_counts(void) {
    lp_local *counts;
    EXPECT_OK(lp_local_create(&(lp_local_options){sizeof(long), count_made, &made, count_dropped},
                              &counts));
    return counts;
}

static long *own_in(lp_local *counts) {
    void *value;
    EXPECT_OK(lp_local_get(counts, &value));
    return value;
}

static long total_in(lp_local *counts) {
    long total = 0;
    size_t cursor = 0;
    for (long *value; (value = lp_local_next(counts, &cursor));)
        total += *value;
    return total;
}

static void destroy_counts(void) {
    lp_local_destroy(local);
    EXPECT_EQ(dropped, made);
}

static int add_units(void *arg, size_t begin, size_t end) {
    (void)arg;
    *own_in(local) += (long)(end - begin);
    return 0;
}

static int add_one(void *arg) {
    return add_units(arg, 0, 1);
}

static int add_through_another_pool(void *other, size_t begin, size_t end) {
    long *before = own_in(local);
    EXPECT_OK(lp_for(other, 10 * (end - begin), add_units, NULL, NULL));
    EXPECT_OK(run_as_task(other, add_one, NULL));
    EXPECT(own_in(local) == before);
    return 0;
}

POOL_TEST(a_thread_has_one_value_in_every_pool_across_waits_and_outside) {
    local = new_counts();
    EXPECT_EQ(total_in(local) + made, 0);
    add_one(NULL);
    lp_pool *other = new_shaped_pool(TWO_THREADS);
    EXPECT_OK(lp_for(pool, 200, add_through_another_pool, other, OPTIONS(.grain = 1)));
    EXPECT_EQ(total_in(local), 1 + 200 * 11);
    lp_local_clear(local);
    EXPECT_EQ(dropped, made);
    EXPECT_EQ(*own_in(local), 0);
    destroy_counts();
}

static struct meeting everyone = {.parties = 130};

static int add_and_meet(void *arg) {
    (void)arg;
    EXPECT_EQ(++*own_in(local), 1);
    size_t cursor = 0;
    EXPECT(lp_local_next(local, &cursor));
    return meet(&everyone);
}

TEST(threads_that_are_alive_together_have_their_own_values) {
    local = new_counts();
    run_threads((int)everyone.parties, add_and_meet);
    EXPECT_EQ(made, everyone.parties);
    EXPECT_EQ(total_in(local), everyone.parties);
    destroy_counts();
}

TEST(short_lived_threads_carry_on_with_the_values_of_those_that_have_ended) {
    local = new_counts();
    for (int round = 0; round < 100; round++)
        run_threads(3, add_one);
    EXPECT_EQ(total_in(local), 300);
    EXPECT_LE(made, 3);
    destroy_counts();
}

static int add_and_block(void *meeting) {
    long *own = own_in(local);
    EXPECT_EQ(++*own, 1);
    EXPECT_OK(lp_blocking_begin());
    meet(meeting);
    EXPECT_OK(lp_blocking_end());
    EXPECT(own_in(local) == own);
    return 0;
}

SHAPE_TEST(spares_have_their_own_values, TWO_THREADS) {
    local = new_counts();
    static struct meeting blocked = {.parties = 20};
    for (long task = 0; task < blocked.parties; task++)
        DETACH(pool, add_and_block, &blocked);
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(total_in(local), blocked.parties);
    destroy_counts();
}

TEST(there_can_be_far_more_instances_than_pthread_keys) {
    static lp_local *all[20000];
    for (size_t i = 0; i < LENGTH(all); i++)
        *own_in(all[i] = new_counts()) = (long)i;
    for (size_t i = 0; i < LENGTH(all); i++) {
        EXPECT_EQ(total_in(all[i]), i);
        lp_local_destroy(all[i]);
    }
    local = new_counts(); /* perhaps at the address of an old one */
    EXPECT_EQ(*own_in(local), 0);
    destroy_counts();
}

static void add_late(void *arg) {
    add_one(arg);
}

static int add_now_and_at_the_end(void *key) {
    EXPECT_OK(pthread_setspecific(*(pthread_key_t *)key, key));
    return add_one(NULL);
}

TEST(a_destructor_of_a_thread_may_ask_after_the_thread_has_given_its_value_up) {
    local = new_counts();
    pthread_key_t key;
    EXPECT_OK(pthread_key_create(&key, add_late));
    for (int round = 0; round < 5; round++)
        EXPECT_OK(join_thread(start_thread(add_now_and_at_the_end, &key)));
    EXPECT_EQ(total_in(local), 10);
    EXPECT_EQ(made, 1);
    destroy_counts();
}

static int add_and_pass(void *gate) {
    add_one(NULL);
    return pass_gate(gate);
}

static int expect_a_new_value(void *arg) {
    EXPECT_EQ(*own_in(local), 0);
    return add_one(arg);
}

static int go_on_in_child(void *parents_value) {
    EXPECT(own_in(local) == parents_value);
    if (!UNDER_TSAN) /* it lets no thread start after a fork with threads */
        EXPECT_OK(join_thread(start_thread(expect_a_new_value, NULL)));
    EXPECT_EQ(total_in(local), UNDER_TSAN ? 2 : 3);
    destroy_counts();
    return 0;
}

TEST(a_forked_child_has_the_values_but_hands_out_none_that_were_in_use) {
    local = new_counts();
    static struct gate gate;
    pthread_t other = start_thread(add_and_pass, &gate);
    await_count(&gate.entered, 1);
    add_one(NULL);
    EXPECT_OK(run_in_child(go_on_in_child, own_in(local)));
    gate.open = 1;
    EXPECT_OK(join_thread(other));
    destroy_counts();
}

static int ask_again_then_fail_once(void *calls, void *value) {
    EXPECT_EQ(lp_local_get(local, &value), LP_ERR_DEADLOCK);
    return (*(int *)calls)++ ? 0 : FAILURE;
}

TEST(an_init_that_fails_makes_no_value_and_one_that_recurses_is_refused) {
    int calls = 0;
    EXPECT_OK(lp_local_create(
        &(lp_local_options){8, ask_again_then_fail_once, &calls, count_dropped}, &local));
    void *value = &calls;
    EXPECT_EQ(lp_local_get(local, &value), FAILURE);
    EXPECT(!value && own_in(local) && own_in(local));
    lp_local_destroy(local);
    EXPECT(calls == 2 && dropped == 1);
}

VARIANT_TEST(out_of_memory_is_an_error_that_passes, 2) {
    local = new_counts();
    void *value;
    refused_allocation = 1 + variant;
    EXPECT_EQ(lp_local_get(local, &value), LP_ERR_MEMORY);
    EXPECT(!value && made == 0 && own_in(local));
    destroy_counts();
    refused_allocation = 1;
    EXPECT_EQ(lp_local_create(&(lp_local_options){.size = 1}, &local), LP_ERR_MEMORY);
}

TEST(bad_arguments_are_refused) {
    void *value = &value;
    EXPECT_EQ(lp_local_create(NULL, &local), LP_ERR_INVALID);
    EXPECT_EQ(lp_local_create(&(lp_local_options){.size = 1}, NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_local_create(&(lp_local_options){.size = SIZE_MAX}, &local), LP_ERR_LIMIT);
    EXPECT_EQ(lp_local_get(NULL, &value), LP_ERR_INVALID);
    EXPECT(!local && !value && !lp_local_next(NULL, &(size_t){0}));
    lp_local_destroy(NULL);
    local = new_counts();
    EXPECT_EQ(lp_local_get(local, NULL), LP_ERR_INVALID);
    EXPECT(own_in(local) && !lp_local_next(local, NULL) &&
           !lp_local_next(local, &(size_t){SIZE_MAX}));
    destroy_counts();
}
