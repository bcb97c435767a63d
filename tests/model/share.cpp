/* Each block of a loop runs once, one thread finishes the loop, and no share is left with blocks
 * that idle threads cannot find. The steps follow src/pool/loop.c. */
#include "queue/share.h"
#include "model/checker/job.h"

namespace {

struct piece {
    lp__share share;
    LP_ATOMIC(bool) queued; /* stands for the ready queue, with no more order than it must have */
    job ticket;             /* stands for the ticket's link */
};

template <uint32_t block_count> struct loop : model::scenario {
    loop() {
        lp__store(&countdown.left, block_count, LP_RELAXED);
        for (piece &each : pieces) {
            lp__share_init(&each.share);
            lp__store(&each.queued, false, LP_RELAXED);
        }
    }

    void start() {
        for (job &block : blocks)
            block.prepare();
        lp__share_refill(&pieces[0].share, {0, block_count});
    }

    static void advertise(piece *offered) {
        if (!lp__share_wants_ticket(&offered->share))
            return;
        EXPECT(!offered->ticket.is_waiting());
        offered->ticket.prepare();
        lp__store(&offered->queued, true, LP_RELEASE);
    }

    static bool take_ticket(piece *offered) {
        if (!lp__exchange(&offered->queued, false, LP_ACQUIRE))
            return false;
        offered->ticket.run();
        lp__share_ticket_taken(&offered->share);
        return true;
    }

    static bool move_half(piece *victim, piece *own) {
        lp__blocks half;
        if (!lp__share_split(&victim->share, &half))
            return false;
        advertise(victim);
        lp__share_refill(&own->share, half);
        return true;
    }

    /* Returns the number of blocks that it ran. */
    uint32_t run_chunk(piece *own, uint32_t most, bool is_first) {
        lp__blocks chunk;
        if (!lp__share_take(&own->share, most, &chunk))
            return 0;
        EXPECT(chunk.begin < chunk.end && chunk.end <= block_count);
        EXPECT(chunk.end - chunk.begin <= most);
        if (is_first)
            advertise(own);
        for (uint32_t block = chunk.begin; block < chunk.end; block++)
            blocks[block].run();
        return chunk.end - chunk.begin;
    }

    void run_piece(piece *own, uint32_t most) {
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

    piece pieces[3];
    lp__countdown countdown;
    job blocks[block_count];
    int finishers = 0;
};

/* A waiter needs no ticket, so only the share orders it after the loop's start. */
struct owner_and_waiter : loop<2> {
    void thread(unsigned index) override {
        if (index == 0)
            start();
        if (index == 0 || move_half(&pieces[0], &pieces[1]))
            run_piece(&pieces[index], 1);
    }
};
MODEL(owner_and_waiter, 2, 4, model::exhaustive);

/* The owner runs out, and splits the thief's share just as that is being filled. */
struct stolen_back : loop<4> {
    stolen_back() {
        start();
    }

    void thread(unsigned index) override {
        if (index == 0)
            run_piece(&pieces[0], 2);
        if (move_half(&pieces[1 - index], &pieces[index]))
            run_piece(&pieces[index], 1);
    }
};
MODEL(stolen_back, 2, 2, 4);

/* Each thief splits the share of the thread before it. */
struct chain_of_thieves : loop<5> {
    void thread(unsigned index) override {
        if (index == 0)
            start();
        if (index == 0 ||
            (take_ticket(&pieces[index - 1]) && move_half(&pieces[index - 1], &pieces[index])))
            run_piece(&pieces[index], index == 0 ? 2 : 1);
    }
};
MODEL(chain_of_thieves, 3, 3, 4);

/* The ticket is left over from earlier blocks, and each thread's first block never returns. */
struct refill_or_drop : loop<3> {
    refill_or_drop() {
        lp__blocks earlier;
        lp__share_refill(&pieces[0].share, {3, 4});
        advertise(&pieces[0]);
        EXPECT(lp__share_take(&pieces[0].share, 1, &earlier));
    }

    void thread(unsigned index) override {
        if (index == 0)
            start();
        if (index == 0 || (take_ticket(&pieces[0]) && move_half(&pieces[0], &pieces[1])))
            run_chunk(&pieces[index], 1, true);
    }

    void check() override {
        for (piece &each : pieces)
            EXPECT(lp__share_size(&each.share) == 0 || each.ticket.is_waiting());
    }
};
MODEL(refill_or_drop, 2, 5, model::exhaustive);

} // namespace
