/* Each block of a dealt loop runs once, as a block of the right loop; one thread finishes that
 * loop; and nobody touches it afterwards. The steps follow loop.c and deal.c in src/pool/loop/, and
 * lp__loop_hold_workshare in src/pool/task/task.c. */
#define LP_CLUSTER_SLOTS 2

#include "queue/workshare.h"
#include "model/checker/job.h"

namespace {

constexpr uint32_t most_slots = 5, most_blocks = 9, no_slot = UINT32_MAX;

/* What is freed when a loop has finished. */
struct body {
    LP_PLAIN(uint32_t) block_count;
    lp__countdown countdown;
    job blocks[most_blocks];
};

struct loop {
    body freed;
    LP_ATOMIC(lp__workshare *) workshare; /* a waiter's reference keeps these two */
    LP_ATOMIC(bool) is_finished;          /* with no more order than it must have */
    uint32_t unrun = 0;                   /* the books */
    bool has_started = false, has_finished = false;
};

struct participant {
    uint32_t number; /* of the slot that is the thread's own */
    loop *in = nullptr;
    lp__range_slot *slot = nullptr;
    uint32_t cluster = 0, uncounted = 0, done = 0;
    lp__blocks in_cluster = {0, 0};
};

template <uint32_t capacity> struct pool : model::scenario {
    pool() {
        share.slots = slots;
        share.capacity = capacity;
        lp__store(&share.width, 1, LP_RELAXED);
        lp__store(&share.is_dealt, false, LP_RELAXED);
        lp__store(&share.holders, 0, LP_RELAXED);
        for (lp__range_slot &slot : slots)
            lp__store(&slot.range.bounds, 0, LP_RELAXED);
        for (loop &each : loops) {
            lp__store(&each.workshare, nullptr, LP_RELAXED);
            lp__store(&each.is_finished, false, LP_RELAXED);
        }
    }

    /* ---- Dealing. The starter keeps block 0. ---- */

    bool deal(loop *dealt, uint32_t block_count, uint32_t width) {
        if (!lp__workshare_acquire(&share))
            return false;
        dealt->has_started = true;
        dealt->freed.block_count = dealt->unrun = block_count;
        lp__store(&dealt->freed.countdown.left, block_count, LP_RELAXED);
        for (uint32_t block = 0; block < block_count; block++)
            dealt->freed.blocks[block].prepare();
        lp__workshare_prepare(&share, dealt, {1, block_count}, width);
        lp__store(&dealt->workshare, &share, LP_SEQ_CST);
        lp__workshare_deal(&share);
        return true;
    }

    /* The starter's part. Unless it `stays`, it is interrupted after its first block. */
    void go_on(loop *dealt, bool stays) {
        participant self = {0, dealt};
        lp__blocks blocks;
        run(dealt, {0, 1});
        self.done = 1;
        if (stays && claim_dealt(self, &blocks))
            run_dealt(self, blocks);
        leave(self);
    }

    /* ---- Claiming ---- */

    void take_own_slot(participant &self) {
        if (!self.slot && self.number < lp__workshare_width(&share) &&
            lp__workshare_is_dealt(&share))
            self.slot = &slots[self.number];
    }

    /* The scenario names the victim, since each probe multiplies the runs. */
    bool steal(participant &self, lp__blocks *blocks) {
        uint32_t victim = self.number == no_slot ? no_slot : victims[self.number];
        if (victim == no_slot ||
            !lp__range_split(&slots[victim].range, self.slot ? UINT32_MAX : 1, blocks))
            return false;
        if (blocks->end - blocks->begin > 1) {
            EXPECT(lp__range_size(&self.slot->range) == 0);
            lp__range_refill(&self.slot->range, {blocks->begin + 1, blocks->end});
            blocks->end = blocks->begin + 1;
        }
        return true;
    }

    bool claim_dealt(participant &self, lp__blocks *blocks) {
        take_own_slot(self);
        return (self.slot && lp__range_take(&self.slot->range, 2, blocks)) || steal(self, blocks);
    }

    bool claim_first(uint32_t own, uint32_t seen, lp__blocks *blocks) {
        return (own != no_slot && own < lp__workshare_width(&share) &&
                lp__range_take(&slots[own].range, 1, blocks)) ||
               (seen != no_slot && lp__range_split(&slots[seen].range, 1, blocks));
    }

    /* ---- Running ---- */

    static void run(loop *in, lp__blocks blocks) {
        EXPECT(blocks.begin < blocks.end && blocks.end <= in->freed.block_count);
        for (uint32_t block = blocks.begin; block < blocks.end; block++, in->unrun--)
            in->freed.blocks[block].run();
    }

    void count_off(participant &self) {
        if (self.uncounted)
            self.done += lp__workshare_count_off(&share, self.cluster, self.uncounted);
        self.uncounted = 0;
    }

    void run_dealt(participant &self, lp__blocks blocks) {
        do {
            if (blocks.begin < self.in_cluster.begin || blocks.begin >= self.in_cluster.end) {
                count_off(self);
                self.cluster = lp__workshare_cluster(&share, blocks.begin);
                self.in_cluster = lp__workshare_dealt(&share, self.cluster, LP_CLUSTER_SLOTS);
            }
            EXPECT(self.in_cluster.begin <= blocks.begin && blocks.end <= self.in_cluster.end);
            self.uncounted += blocks.end - blocks.begin;
            run(self.in, blocks);
        } while (claim_dealt(self, &blocks));
    }

    void leave(participant &self) {
        loop *in = self.in;
        uint32_t blocks = in->freed.block_count;
        count_off(self);
        if (self.done != blocks &&
            !(self.done && lp__countdown_finish(&in->freed.countdown, self.done)))
            return;
        EXPECT(in->unrun == 0);
        model::destroy(&in->freed, sizeof in->freed);
        in->has_finished = true;
        lp__store(&in->is_finished, true, LP_RELAXED);
        lp__workshare_release(&share);
    }

    /* ---- The ways in ---- */

    /* A worker may have seen the workshare in the pool's mask at any earlier time. */
    void join_found(uint32_t own, uint32_t seen) {
        lp__blocks blocks;
        if (!claim_first(own, seen, &blocks))
            return;
        participant self = {own, static_cast<loop *>(lp__load(&share.loop, LP_RELAXED))};
        run_dealt(self, blocks);
        leave(self);
    }

    /* A waiter must get into no other loop than its own. */
    void join_held(loop *awaited, uint32_t seen) {
        lp__blocks blocks;
        if (!lp__load(&awaited->workshare, LP_SEQ_CST) || !lp__workshare_hold(&share))
            return;
        bool claimed = !lp__load(&awaited->is_finished, LP_RELAXED) &&
                       lp__workshare_unclaimed(&share, 1) && claim_first(no_slot, seen, &blocks);
        lp__workshare_release(&share);
        if (!claimed)
            return;
        EXPECT(lp__load(&share.loop, LP_RELAXED) == awaited);
        participant self = {no_slot, awaited};
        run_dealt(self, blocks);
        leave(self);
    }

    /* A late worker finds whatever is left by sampling, and must thereby end the loop. */
    void check() override {
        for (uint32_t round = 0; round < capacity; round++)
            while (lp__range_slot *slot = lp__workshare_sample(&share, round))
                join_found(no_slot, (uint32_t)(slot - slots));
        for (const loop &each : loops)
            EXPECT(each.has_finished == each.has_started);
        EXPECT(lp__load(&share.holders, LP_RELAXED) == 0);
    }

    lp__workshare share;
    lp__range_slot slots[capacity];
    loop loops[2];
    uint32_t victims[most_slots] = {no_slot, no_slot, no_slot, no_slot, no_slot};
};

/* The worker claims from slot 0 before its own has been dealt, and must not refill that yet. */
struct half_dealt : pool<2> {
    half_dealt() {
        lp__store(&share.is_dealt, true, LP_RELAXED); /* as an earlier loop left it */
        victims[1] = 0;
    }

    void thread(unsigned index) override {
        if (index == 1)
            return join_found(1, 0);
        EXPECT(deal(&loops[0], 9, 2));
        go_on(&loops[0], false);
    }
};
MODEL(half_dealt, 2, 3, 5);

/* Three slots are two clusters. Each thread empties its slot, and steals from another cluster. */
struct across_clusters : pool<3> {
    across_clusters() {
        victims[0] = victims[1] = 2;
        victims[2] = 1;
        EXPECT(deal(&loops[0], 6, 3));
    }

    void thread(unsigned index) override {
        if (index == 0)
            go_on(&loops[0], true);
        else
            join_found(index, no_slot);
    }
};
MODEL(across_clusters, 3, 1, 2);

/* With fewer blocks than slots, slot 0 and the last cluster get none. */
struct few_blocks : pool<5> {
    void thread(unsigned index) override {
        if (index > 0)
            return join_found(index, no_slot);
        EXPECT(deal(&loops[0], 3, 5));
        go_on(&loops[0], false);
    }
};
MODEL(few_blocks, 3, 1, 2);

/* The first loop is dealt. The second reuses the workshare if that has become free. */
template <uint32_t first_width, uint32_t second_width> struct two_loops : pool<4> {
    two_loops() {
        victims[0] = first_width - 1;
        EXPECT(deal(&loops[0], 1 + first_width, first_width));
    }

    void start_second() {
        if (deal(&loops[1], 3, second_width))
            go_on(&loops[1], false);
    }
};

/* The worker may be held across the reuse, before its claim or after counting off. */
template <uint32_t first_width, uint32_t second_width>
struct stale_worker : two_loops<first_width, second_width> {
    void thread(unsigned index) override {
        if (index == 1)
            return this->join_found(1, 0);
        this->go_on(&this->loops[0], true);
        this->start_second();
    }
};
using same_bounds_again = stale_worker<2, 2>;
using wider_the_next_time = stale_worker<2, 4>;
using narrower_the_next_time = stale_worker<3, 2>;
MODEL(same_bounds_again, 2, 2, 4);
MODEL(wider_the_next_time, 2, 2, 4);
MODEL(narrower_the_next_time, 2, 2, 3);

/* Only the count of holders orders the second deal after the first loop. */
struct another_dealer : two_loops<2, 3> {
    void thread(unsigned index) override {
        if (index == 0)
            go_on(&loops[0], true);
        else
            start_second();
    }
};
MODEL(another_dealer, 2, 3, 6);

struct late_waiter : two_loops<2, 2> {
    void thread(unsigned index) override {
        if (index == 1)
            return join_held(&loops[0], 1);
        go_on(&loops[0], true);
        start_second();
    }
};
MODEL(late_waiter, 2, 2, 4);

/* Two dealers want the free workshare. */
struct two_dealers : pool<2> {
    void thread(unsigned index) override {
        if (deal(&loops[index], 2, 2))
            go_on(&loops[index], false);
    }
};
MODEL(two_dealers, 2, 3, 6);

/* A waiter that registers before its last look is notified, or sees the blocks. */
struct deal_or_sleep : pool<2> {
    deal_or_sleep() {
        lp__store(&is_registered, false, LP_RELAXED);
    }

    void thread(unsigned index) override {
        if (index == 0) {
            EXPECT(deal(&loops[0], 2, 2));
            will_look = lp__load(&is_registered, LP_SEQ_CST) || will_look;
            return go_on(&loops[0], false);
        }
        lp__store(&is_registered, true, LP_SEQ_CST);
        if (lp__load(&loops[0].workshare, LP_SEQ_CST) && lp__workshare_unclaimed(&share, 1))
            will_look = true;
    }

    void check() override {
        EXPECT(will_look);
        pool::check();
    }

    LP_ATOMIC(bool) is_registered;
    bool will_look = false;
};
MODEL(deal_or_sleep, 2, 3, 6);

/* The slots tile the blocks evenly, and a block's cluster is its slot's, from one block up to the
 * largest loop. This has no race, and each run checks the next case. */
struct arithmetic : pool<most_slots> {
    void thread(unsigned /*index*/) override {}

    void expect_tiling(lp__blocks all, uint32_t width) {
        lp__workshare_prepare(&share, nullptr, all, width);
        uint32_t next = all.begin;
        for (uint32_t slot = 0; slot < width; slot++) {
            lp__blocks dealt = lp__workshare_dealt(&share, slot, 1);
            EXPECT(dealt.begin == next && dealt.end >= next);
            EXPECT(dealt.end - next - (all.end - all.begin) / width <= 1);
            next = dealt.end;
            if (dealt.begin == dealt.end)
                continue;
            EXPECT(lp__workshare_cluster(&share, dealt.begin) == slot - slot % LP_CLUSTER_SLOTS);
            EXPECT(lp__workshare_cluster(&share, dealt.end - 1) == slot - slot % LP_CLUSTER_SLOTS);
        }
        EXPECT(next == all.end);
    }

    void check() override {
        static uint32_t passed; /* so that the replay of a failing run has the same case */
        uint32_t width = 2 + passed % (most_slots - 1), size = 1 + passed / (most_slots - 1) % 16;
        expect_tiling({1, 1 + size}, width);
        expect_tiling({size, UINT32_MAX}, width);
        expect_tiling({UINT32_MAX - size, UINT32_MAX}, width);
        passed++;
    }
};
MODEL(arithmetic, 2, 0, 0);

} // namespace
