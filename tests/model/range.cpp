/* Each block of a loop runs once, one thread finishes the loop, and a loop that only its entry
 * leads to is never left with blocks and no entry. The steps follow loop.c and deal.c in
 * src/pool/loop/; workshare.cpp has the dealing. */
#include "queue/range.h"
#include "model/checker/job.h"

namespace {

template <uint32_t block_count, unsigned range_count> struct loop : model::scenario {
    loop() {
        lp__store(&countdown.left, block_count, LP_RELAXED);
        lp__store(&advert.is_queued, false, LP_RELAXED);
        lp__store(&queued, false, LP_RELAXED);
        for (lp__range &range : ranges)
            lp__store(&range.bounds, 0, LP_RELAXED);
    }

    /* The starter keeps block 0. */
    lp__blocks open() {
        for (job &block : blocks)
            block.prepare();
        lp__range_refill(&ranges[0], {1, block_count});
        return {0, 1};
    }

    bool has_blocks() {
        for (lp__range &range : ranges)
            if (lp__range_size(&range))
                return true;
        return false;
    }

    void advertise() {
        if (!has_blocks() || !lp__advert_needs_entry(&advert))
            return;
        EXPECT(!entry.is_waiting());
        entry.prepare();
        lp__store(&queued, true, LP_RELEASE);
    }

    bool take_entry() {
        if (!lp__exchange(&queued, false, LP_ACQUIRE))
            return false;
        entry.run();
        lp__advert_taken(&advert);
        return true;
    }

    /* As lp__loop_join for the taker of the entry. */
    bool join(lp__blocks *first) {
        if (!take_entry() || !has_blocks() || !lp__range_take(&ranges[0], 1, first))
            return false;
        advertise();
        return true;
    }

    /* As steal: keeps the first block of the half, and puts the rest in the thief's own range. */
    bool steal(unsigned victim, unsigned own, lp__blocks *first) {
        if (!lp__range_split(&ranges[victim], UINT32_MAX, first))
            return false;
        if (first->end - first->begin > 1)
            lp__range_refill(&ranges[own], {first->begin + 1, first->end});
        first->end = first->begin + 1;
        return true;
    }

    /* Runs `chunk`, and then what is in a range. */
    void take_part(lp__blocks chunk, unsigned range, uint32_t most) {
        uint32_t done = 0;
        do {
            EXPECT(chunk.begin < chunk.end && chunk.end <= block_count);
            EXPECT(chunk.end - chunk.begin <= most);
            for (uint32_t block = chunk.begin; block < chunk.end; block++, done++)
                blocks[block].run();
        } while (lp__range_take(&ranges[range], most, &chunk));
        if (!lp__countdown_finish(&countdown, done))
            return;
        finishers++;
        model::destroy(blocks, sizeof blocks);
    }

    void check() override {
        EXPECT(finishers == 1);
        for (const job &block : blocks)
            EXPECT(block.has_run());
    }

    lp__range ranges[range_count];
    lp__advert advert;
    LP_ATOMIC(bool) queued; /* stands for the ready queue, with no more order than it must have */
    job entry;              /* stands for the entry's link */
    lp__countdown countdown;
    job blocks[block_count];
    int finishers = 0;
};

/* A waiter needs no entry, so only the range orders it after the loop's start. */
template <bool splits> struct starter_and_waiter : loop<4, 1> {
    void thread(unsigned index) override {
        lp__blocks first;
        if (index == 0)
            take_part(open(), 0, 2);
        else if (splits ? lp__range_split(&ranges[0], 1, &first)
                        : lp__range_take(&ranges[0], 1, &first))
            take_part(first, 0, 1);
    }
};
using both_from_the_front = starter_and_waiter<false>;
using from_both_ends = starter_and_waiter<true>;
MODEL(both_from_the_front, 2, 4, model::exhaustive);
MODEL(from_both_ends, 2, 4, model::exhaustive);

/* The owner runs out, and splits the thief's range just as that is being filled. */
struct stolen_back : loop<5, 2> {
    void thread(unsigned index) override {
        lp__blocks chunk;
        if (index == 0)
            take_part(first, 0, 2);
        if (steal(1 - index, index, &chunk))
            take_part(chunk, index, 1);
    }

    lp__blocks first = open();
};
MODEL(stolen_back, 2, 2, 4);

/* The one entry goes from each thread to the next. */
struct entry_is_passed_on : loop<4, 1> {
    void thread(unsigned index) override {
        lp__blocks first;
        if (index == 0) {
            first = open();
            advertise();
        }
        if (index == 0 || join(&first))
            take_part(first, 0, index == 0 ? 2 : 1);
    }
};
MODEL(entry_is_passed_on, 3, 2, 4);

/* The entry is left over from earlier blocks, and each thread's first block never returns. */
struct refill_or_drop : loop<3, 1> {
    refill_or_drop() {
        lp__blocks earlier;
        lp__range_refill(&ranges[0], {3, 4});
        advertise();
        EXPECT(lp__range_take(&ranges[0], 1, &earlier));
    }

    void thread(unsigned index) override {
        lp__blocks first;
        if (index == 1)
            return (void)join(&first);
        open();
        advertise();
    }

    void check() override {
        EXPECT(!has_blocks() || entry.is_waiting());
    }
};
MODEL(refill_or_drop, 2, 5, model::exhaustive);

} // namespace
