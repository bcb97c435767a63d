/* Programs built with an older or a newer header pass structs of other sizes. */
#include "base/sized.h"
#include "support/fixture.h"

#include <pool/io.h>
#include <pool/local.h>
#include <pool/trace.h>
#include <sys/mman.h>
#include <unistd.h>

SUITE("struct growth")

static counter calls;

/* A copy that ends at a guard page, so that touching one byte more is a crash. */
static void *guarded_copy(const void *source, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(pages != MAP_FAILED);
    EXPECT_OK(mprotect(pages + page, page, PROT_NONE));
    return memcpy(pages + page - size, source, size);
}

static int start_and_complete(void *arg, lp_task *task) {
    return lp_complete(task, count_call(arg));
}

static void submit_every_way(const lp_task_options *options, size_t size, int result) {
    long before = calls;
    EXPECT_EQ(lp_submit_sized(pool, count_call, &calls, options, size, NULL), result);
    EXPECT_EQ(lp_submit_for_sized(pool, 1, count_units, &calls, options, size, NULL), result);
    EXPECT_EQ(lp_submit_manual_sized(pool, start_and_complete, &calls, options, size, NULL),
              result);
    EXPECT_EQ(lp_for_sized(pool, 1, count_units, &calls, options, size), result);
    EXPECT_OK(lp_pool_wait(pool));
    EXPECT_EQ(calls - before, result ? 0 : 4);
}

SHAPE_TEST(shorter_task_options_are_read_only_as_far_as_they_go, TWO_THREADS) {
    lp_task_options options = {0};
    for (size_t size = 0; size <= sizeof options; size += sizeof(void *))
        submit_every_way(guarded_copy(&options, size), size, 0);
    submit_every_way(NULL, 1000, 0);

    options = (lp_task_options){AFTER(SUBMIT(pool, fail_plainly, NULL)), .cleanup = never_clean};
    EXPECT_EQ(
        lp_for_sized(pool, 1, never_run_range, NULL, &options, offsetof(lp_task_options, cleanup)),
        FAILURE);
}

SHAPE_TEST(longer_task_options_work_unless_a_new_field_is_set, TWO_THREADS) {
    struct {
        lp_task_options known;
        char added[40];
    } options = {.known = {.name = "new"}};
    submit_every_way(&options.known, sizeof options, 0);
    for (size_t i = 0; i < sizeof options.added; i++) {
        options.added[i] = 1;
        submit_every_way(&options.known, sizeof options, LP_ERR_UNSUPPORTED);
        options.added[i] = 0;
    }
}

TEST(pool_options_may_be_shorter_or_longer) {
    struct {
        lp_pool_options known;
        size_t added;
    } options = {.known = {.threads = 3, .slots = 7}};
    size_t shorter = offsetof(lp_pool_options, slots);
    EXPECT_OK(lp_pool_create_sized(guarded_copy(&options, shorter), shorter, &pool));
    EXPECT_EQ(lp_pool_threads(pool), 3);
    EXPECT_GE(lp_pool_slots(pool), 256);
    EXPECT_OK(lp_pool_destroy(pool));

    EXPECT_OK(lp_pool_create_sized(&options.known, sizeof options, &pool));
    EXPECT_EQ(lp_pool_slots(pool), 7);
    EXPECT_OK(lp_pool_destroy(pool));
    options.added = (size_t)1 << 63;
    EXPECT_EQ(lp_pool_create_sized(&options.known, sizeof options, &pool), LP_ERR_UNSUPPORTED);
}

SHAPE_TEST(a_failure_fills_exactly_the_struct_of_the_caller, NO_WORKERS) {
    lp_group *group = new_group();
    lp_task *task = SUBMIT(pool, fail_plainly, NULL, .group = group, .name = "source");
    EXPECT_EQ(lp_wait(task), FAILURE);
    for (int of_group = 0; of_group < 2; of_group++) {
        struct {
            lp_failure known;
            long added;
        } longer = {.added = -1};
        size_t size = offsetof(lp_failure, message);
        lp_failure *shorter = guarded_copy(&longer, size);
        EXPECT_OK(of_group ? lp_group_failure_sized(group, shorter, size)
                           : lp_task_failure_sized(task, shorter, size));
        EXPECT_OK(of_group ? lp_group_failure_sized(group, &longer.known, sizeof longer)
                           : lp_task_failure_sized(task, &longer.known, sizeof longer));
        EXPECT_OK(memcmp(shorter, &longer, size));
        EXPECT_TEXT(longer.known.name, "source");
        EXPECT_EQ(longer.known.status, FAILURE);
        EXPECT_EQ(longer.added, 0);
    }
}

TEST(layers_copy_their_structs_the_same_way) {
    char ours[4] = "???", theirs[6] = "?????";
    EXPECT_OK(lp__read_sized(ours, 4, "abc", 2));
    EXPECT_OK(memcmp(ours, "ab\0", 4));
    EXPECT_OK(lp__read_sized(ours, 4, NULL, 6));
    EXPECT_OK(memcmp(ours, "\0\0\0", 4));
    EXPECT_OK(lp__read_sized(ours, 4, "wxyz\0", 6));
    EXPECT_EQ(lp__read_sized(ours, 4, "wxyz\0!", 6), LP_ERR_UNSUPPORTED);
    lp__write_sized(theirs, 2, "abcd", 4);
    EXPECT_TEXT(theirs, "ab???");
    lp__write_sized(theirs, 6, "abcd", 4);
    EXPECT_OK(memcmp(theirs, "abcd\0", 6));
}

/* A field that is added later must not fall in what an older program left as padding. */
#define EXPECT_LAST(type, field)                                                                   \
    EXPECT_EQ(offsetof(type, field) + sizeof(__typeof__((type){0}.field)), sizeof(type))

TEST(no_struct_that_may_grow_ends_in_padding) {
    EXPECT_LAST(lp_pool_options, rescue);
    EXPECT_LAST(lp_task_options, plan);
    EXPECT_LAST(lp_failure, code);
    EXPECT_LAST(lp_write_options, plan);
    EXPECT_LAST(lp_io_options, threads);
    EXPECT_LAST(lp_counters, spares);
    EXPECT_LAST(lp_scope_options, independent);
    EXPECT_LAST(lp_local_options, drop);
}

/* Compiled programs have these built in. */
TEST(the_layout_of_the_public_structs_is_fixed) {
    EXPECT_EQ(offsetof(lp_pool_options, flush_to_zero), 12);
    EXPECT_EQ(offsetof(lp_pool_options, stack_size), 24);
    EXPECT_EQ(offsetof(lp_task_options, cleanup), 24);
    EXPECT_EQ(offsetof(lp_task_options, name), 48);
    EXPECT_EQ(offsetof(lp_task_options, timed), 60);
    EXPECT_EQ(offsetof(lp_failure, code), 28);
}
