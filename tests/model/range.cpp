/* Each block of a loop runs once, one thread finishes the loop, and no range is left with blocks
 * that idle threads cannot find. The steps follow src/pool/loop/loop.c. */
#include "queue/range.h"
#include "model/checker/job.h"

namespace {

struct slot {
    lp__range range;
    LP_ATOMIC(bool) queued; /* stands for the ready queue, with no more order than it must have */
    job entry;              /* stands for the entry's link */
};

template <uint32_t block_count> struct loop : model::scenario {
    loop() {
        lp__store(&countdown.left, block_count, LP_RELAXED);
        for (slot &each : slots) {
            lp__range_init(&each.range);
            lp__store(&each.queued, false, LP_RELAXED);
        }
    }

    void start() {
        for (job &block : blocks)
            block.prepare();
        lp__range_refill(&slots[0].range, {0, block_count});
    }

    static void advertise(slot *offered) {
        if (!lp__range_needs_entry(&offered->range))
            return;
        EXPECT(!offered->entry.is_waiting());
        offered->entry.prepare();
        lp__store(&offered->queued, true, LP_RELEASE);
    }

    static bool take_entry(slot *offered) {
        if (!lp__exchange(&offered->queued, false, LP_ACQUIRE))
            return false;
        offered->entry.run();
        lp__range_entry_taken(&offered->range);
        return true;
    }

    static bool move_half(slot *victim, slot *own) {
        lp__blocks half;
        if (!lp__range_split(&victim->range, &half))
            return false;
        advertise(victim);
        lp__range_refill(&own->range, half);
        return true;
    }

    /* Returns the number of blocks that it ran. */
    uint32_t run_chunk(slot *own, uint32_t most, bool is_first) {
        lp__blocks chunk;
        if (!lp__range_take(&own->range, most, &chunk))
            return 0;
        EXPECT(chunk.begin < chunk.end && chunk.end <= block_count);
        EXPECT(chunk.end - chunk.begin <= most);
        if (is_first)
            advertise(own);
        for (uint32_t block = chunk.begin; block < chunk.end; block++)
            blocks[block].run();
        return chunk.end - chunk.begin;
    }

    void run_slot(slot *own, uint32_t most) {
        uint32_t done = 0;
        while (uint32_t more = run_chunk(own, most, done == 0))
            done += more;
        if (!done || !lp__countdown_finish(&countdown, done))
            return;
        finishers++;
        model::destroy(blocks, sizeof blocks);
    }

    void check() override {
        EXPECT(finishers == 1);
        for (const job &block : blocks)
            EXPECT(block.has_run());
    }

    slot slots[3];
    lp__countdown countdown;
    job blocks[block_count];
    int finishers = 0;
};

/* A waiter needs no entry, so only the range orders it after the loop's start. */
struct owner_and_waiter : loop<2> {
    void thread(unsigned index) override {
        if (index == 0)
            start();
        if (index == 0 || move_half(&slots[0], &slots[1]))
            run_slot(&slots[index], 1);
    }
};
MODEL(owner_and_waiter, 2, 4, model::exhaustive);

/* The owner runs out, and splits the thief's range just as that is being filled. */
struct stolen_back : loop<4> {
    stolen_back() {
        start();
    }

    void thread(unsigned index) override {
        if (index == 0)
            run_slot(&slots[0], 2);
        if (move_half(&slots[1 - index], &slots[index]))
            run_slot(&slots[index], 1);
    }
};
MODEL(stolen_back, 2, 2, 4);

/* Each thief splits the range of the thread before it. */
struct chain_of_thieves : loop<5> {
    void thread(unsigned index) override {
        if (index == 0)
            start();
        if (index == 0 ||
            (take_entry(&slots[index - 1]) && move_half(&slots[index - 1], &slots[index])))
            run_slot(&slots[index], index == 0 ? 2 : 1);
    }
};
MODEL(chain_of_thieves, 3, 3, 4);

/* The entry is left over from earlier blocks, and each thread's first block never returns. */
struct refill_or_drop : loop<3> {
    refill_or_drop() {
        lp__blocks earlier;
        lp__range_refill(&slots[0].range, {3, 4});
        advertise(&slots[0]);
        EXPECT(lp__range_take(&slots[0].range, 1, &earlier));
    }

    void thread(unsigned index) override {
        if (index == 0)
            start();
        if (index == 0 || (take_entry(&slots[0]) && move_half(&slots[0], &slots[1])))
            run_chunk(&slots[index], 1, true);
    }

    void check() override {
        for (slot &each : slots)
            EXPECT(lp__range_size(&each.range) == 0 || each.entry.is_waiting());
    }
};
MODEL(refill_or_drop, 2, 5, model::exhaustive);

} // namespace
