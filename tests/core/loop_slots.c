/* lp_loop_slot. The scratch is plain memory, so TSan checks the ordering that is promised. */
#include "support/fixture.h"

#include <pool/local.h>

SUITE("loop slots")

typedef struct scratch {
    int bound;
    long holders[200], uses[200];
} scratch;

static int enter(scratch *self) {
    int slot = lp_loop_slot();
    EXPECT(slot >= 0 && slot < self->bound);
    EXPECT_EQ(++self->holders[slot], 1);
    return slot;
}

static int leave(scratch *self, int slot, size_t units) {
    EXPECT_EQ(lp_loop_slot(), slot);
    self->uses[slot] += (long)units;
    self->holders[slot]--;
    return 0;
}

static long total_uses(const scratch *self) {
    long total = 0;
    for (int slot = 0; slot < self->bound; slot++)
        total += self->uses[slot];
    return total;
}

static int use(void *self, size_t begin, size_t end) {
    return leave(self, enter(self), end - begin);
}

static int expect_no_slot(void *arg) {
    (void)arg;
    EXPECT_EQ(lp_loop_slot(), LP_ERR_STATE);
    return 0;
}

static int use_across_waits(void *self, size_t begin, size_t end) {
    int slot = enter(self);
    scratch inner = {.bound = 2};
    EXPECT_OK(lp_for(pool, 20, use, &inner, OPTIONS(.concurrency = 2, .grain = 1)));
    EXPECT_EQ(total_uses(&inner), 20);
    EXPECT_OK(run_as_task(pool, expect_no_slot, NULL));
    return leave(self, slot, end - begin);
}

POOL_TEST(a_slot_is_below_the_cap_and_stays_across_waits_and_nested_loops) {
    for (int cap = 1; cap <= 5; cap++) {
        scratch outer = {.bound = cap};
        EXPECT_OK(lp_wait(SUBMIT_FOR(pool, 300, use_across_waits, &outer,
                                     .concurrency = (size_t)cap, .grain = 1)));
        EXPECT_EQ(total_uses(&outer), 300);
    }
}

static int use_tile(void *self, const lp_tile *tile) {
    return use(self, tile->x_begin, tile->x_end);
}

static int use_block(void *self, size_t begin, size_t end, void *value) {
    *(char *)value = 0;
    return use(self, begin, end);
}

static int use_combine(void *self, void *left, void *right) {
    (void)left, (void)right;
    return use(self, 0, 0);
}

POOL_TEST(tiles_and_reductions_have_slots) {
    scratch self = {.bound = 3};
    EXPECT_OK(lp_for_tiles(pool, &(lp_tiling){100, 10, 3, 1}, use_tile, &self,
                           OPTIONS(.concurrency = 3)));
    EXPECT_OK(lp_reduce(pool, 5000, &(lp_reducer){1, use_block, use_combine, NULL}, &self,
                        &(char){0}, OPTIONS(.concurrency = 3)));
    EXPECT_EQ(total_uses(&self), 6000);
}

static struct meeting meeting;

static int use_together(void *self, size_t begin, size_t end) {
    int slot = enter(self);
    meet(&meeting);
    return leave(self, slot, end - begin);
}

VARIANT_TEST(the_slots_of_many_threads_are_dense_with_a_cap_or_without, 2) {
    enum { THREADS = 70 };
    lp_pool *large = new_pool((lp_pool_options){.threads = THREADS});
    scratch self = {.bound = THREADS};
    meeting.parties = THREADS;
    EXPECT_OK(lp_for(large, THREADS, use_together, &self,
                     OPTIONS(.grain = 1, .concurrency = variant ? SIZE_MAX : 0)));
    for (int slot = 0; slot < THREADS; slot++)
        EXPECT_EQ(self.uses[slot], 1);
}

static int meet_then_use(void *self, size_t begin, size_t end) {
    meet(&meeting);
    return use(self, begin, end);
}

static lp_task *awaited;

static int help(void *arg) {
    (void)arg;
    return lp_wait(awaited);
}

TEST(without_a_cap_more_threads_than_the_pool_has_slots_take_turns) {
    lp_pool *narrow = new_pool((lp_pool_options){.threads = 2, .slots = 2});
    scratch self = {.bound = 2};
    meeting.parties = 6;
    awaited = SUBMIT_FOR(narrow, 6, meet_then_use, &self, .grain = 1);
    run_threads(5, help);
    EXPECT_EQ(total_uses(&self), 6);
}

static int note_slot(void *slot) {
    *(int *)slot = lp_loop_slot();
    return 0;
}

static int meet_and_note_slot(void *slot) {
    meet(&meeting);
    return note_slot(slot);
}

static int ask_in_both_halves(void *half, size_t begin, size_t end) {
    int slots[2];
    lp_fn *run = *(lp_fn **)half;
    EXPECT_OK(lp_join(pool, run, &slots[0], run, &slots[1]));
    EXPECT(slots[0] == slots[1] && slots[0] == lp_loop_slot() && slots[0] >= 0);
    return begin < end ? 0 : FAILURE;
}

PARALLEL_TEST(both_halves_of_a_join_have_the_slot_of_the_call) {
    meeting.parties = 2;
    EXPECT_OK(lp_for(pool, 1, ask_in_both_halves, &(lp_fn *){meet_and_note_slot},
                     OPTIONS(.concurrency = 1)));
    for (int round = 0; round < 300; round++)
        EXPECT_OK(
            lp_for(pool, 4, ask_in_both_halves, &(lp_fn *){note_slot}, OPTIONS(.concurrency = 2)));
}

static void clean_without_slot(void *arg, int status) {
    EXPECT_OK(status + expect_no_slot(arg));
}

SHAPE_TEST(there_is_no_slot_outside_the_calls_of_a_loop, TWO_THREADS) {
    expect_no_slot(NULL);
    EXPECT_OK(lp_join(pool, expect_no_slot, NULL, expect_no_slot, NULL));
    EXPECT_OK(lp_wait(SUBMIT_FOR(pool, 9, succeed_range, NULL, .cleanup = clean_without_slot)));
}
