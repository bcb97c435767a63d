#include "pool/loop/deal.h"

#include "base/alloc.h"
#include "pool/sched/ready.h"

/* ---- The cap ----
 *
 * A thread that finds the loop full drops its entry, and each member that leaves advertises what is
 * left. seq_cst throughout: the taker of the entry clears its flag and reads `members`, and a
 * member that leaves does the opposite. */

static bool is_full(lp__loop *loop) {
    return loop->concurrency && lp__load(&loop->members, LP_SEQ_CST) >= loop->concurrency;
}

bool lp__loop_become_member(lp__loop *loop) {
    uint32_t members = loop->concurrency ? lp__load(&loop->members, LP_SEQ_CST) : 0;
    while (members < loop->concurrency)
        if (lp__cas(&loop->members, &members, members + 1, LP_SEQ_CST, LP_SEQ_CST))
            return true;
    return !loop->concurrency;
}

void lp__loop_cease_to_be_member(lp__thread_state *thread, lp__loop *loop) {
    lp__fetch_sub(&loop->members, 1, LP_SEQ_CST);
    lp__loop_advertise(thread, loop);
}

/* ---- Advertising ---- */

/* A workshare that has gone on to another loop may give a wrong answer, but only once this one has
 * finished. */
bool lp__loop_has_room(lp__loop *loop, uint32_t round) {
    if (loop->stays_on_caller || is_full(loop))
        return false;
    /* A dealt loop's range is empty, and shares its line with the count that all threads write. */
    if ((round == LP_EVERY_SLOT || !lp__loop_workshare(loop)) && lp__range_size(&loop->range))
        return true;
    lp__workshare *share = lp__loop_workshare(loop);
    return share && (round == LP_EVERY_SLOT ? lp__workshare_unclaimed(share, 1) != 0
                                            : lp__workshare_sample(share, round) != NULL);
}

void lp__loop_advertise(lp__thread_state *thread, lp__loop *loop) {
    lp_task *task = &loop->task;
    if (lp__loop_workshare(loop) && !loop->concurrency) {
        lp__ready_notify(task->pool);
    } else if (!lp__loop_has_room(loop, LP_EVERY_SLOT) || lp__node_is_finished(&task->node)) {
        return;
    } else if (lp__advert_needs_entry(&loop->advert)) {
        lp__node_retain(&task->node);
        lp__ready_push(task->pool, thread, &loop->entry, LP_YOUNG);
    }
    lp__notify(&task->node.waiters);
}

/* ---- Workshares ---- */

static uint32_t width_for(lp_pool *pool) {
    uint32_t width = lp__working_cpus(pool);
    return width < 2 ? 2 : width;
}

/* Its capacity is final, so a pool that has grown since uses fewer slots than it has threads. */
static lp__workshare *new_workshare(lp_pool *pool, unsigned number) {
    uint32_t capacity = pool->share.process < 2 ? 2 : pool->share.process;
    lp__workshare *other = NULL;
    lp__workshare *share = lp__alloc_zeroed(sizeof *share + capacity * sizeof(lp__range_slot));
    if (!share)
        return NULL;
    share->slots = (lp__range_slot *)(share + 1);
    share->capacity = capacity;
    lp__store(&share->width, 1, LP_RELAXED);
    /* acq_rel: releases to lp__workshare_at, and on failure acquires the winner's workshare. */
    if (lp__cas(&pool->workshares[number], &other, share, LP_ACQ_REL, LP_ACQUIRE))
        return share;
    lp__free(share);
    return other;
}

/* Returns the number of a workshare that is now the loop's, or -1. */
static int acquire(lp__loop *loop) {
    lp_pool *pool = loop->task.pool;
    static const uint64_t kinds[] = {LP_NORMAL_WORKSHARES, LP_URGENT_WORKSHARES,
                                     LP_BACKGROUND_WORKSHARES};
    uint64_t kind = loop->concurrency ? LP_CAPPED_WORKSHARES : kinds[loop->task.entry.priority];
    for (kind &= ~lp__load(&pool->dealt, LP_RELAXED); kind; kind &= kind - 1) {
        unsigned number = (unsigned)__builtin_ctzll(kind);
        lp__workshare *share = lp__workshare_at(pool, number);
        if (!share && !(share = new_workshare(pool, number)))
            break;
        if (lp__workshare_acquire(share))
            return (int)number;
    }
    return -1;
}

/* A thief that comes later would only drop the entry. */
static void withdraw_entry(lp__thread_state *thread, lp__loop *loop) {
    if (lp__ready_take_back(thread, &loop->entry)) {
        lp__advert_taken(&loop->advert);
        lp__task_release(&loop->task);
    }
}

bool lp__loop_deal(lp__thread_state *thread, lp__loop *loop) {
    lp_pool *pool = loop->task.pool;
    int number = loop->stays_on_caller || loop->concurrency == 1 || !lp__range_size(&loop->range)
                     ? -1
                     : acquire(loop);
    if (number < 0)
        return false;
    lp__workshare *share = lp__workshare_at(pool, (unsigned)number);
    lp__prefetch(&pool->dealt);
    lp__blocks blocks;
    if (!lp__range_take(&loop->range, UINT32_MAX, &blocks)) {
        lp__workshare_release(share);
        return false;
    }
    uint32_t width = width_for(pool) < share->capacity ? width_for(pool) : share->capacity;
    lp__node_retain(&loop->task.node);
    loop->workshare_number = (uint8_t)number;
    lp__workshare_prepare(share, loop, blocks, width);
    /* seq_cst: against lp__loop_workshare. */
    lp__store(&loop->workshare, share, LP_SEQ_CST);
    lp__workshare_deal(share);
    if (loop->task.entry.priority == LP_PRIORITY_BACKGROUND)
        lp__vacancy_watch(&pool->vacancies, 1);
    /* seq_cst: against lp__dealt_loops, and before the check for sleepers. */
    lp__fetch_or(&pool->dealt, (uint64_t)1 << number, LP_SEQ_CST);

    uint32_t wanted = blocks.end - blocks.begin;
    if (!loop->concurrency)
        withdraw_entry(thread, loop);
    else if (wanted >= loop->concurrency)
        wanted = loop->concurrency - 1;
    lp__idle_wake_some(&pool->idle, wanted < LP_WAKE_FAN_OUT ? wanted : LP_WAKE_FAN_OUT, width - 1);
    lp__ready_notify(pool);
    lp__loop_advertise(thread, loop);
    return true;
}

void lp__loop_open(lp__thread_state *thread, lp__loop *loop, bool is_long) {
    lp_task *task = &loop->task;
    bool is_unseen = loop->caller && !(task->flags & LP_HAS_EXTRAS); /* an lp_for on no list */
    if (!is_unseen || is_long || loop->concurrency || loop->stays_on_caller) {
        lp__range_refill(&loop->range, (lp__blocks){1, loop->blocks});
        if (!is_long || !lp__loop_deal(thread, loop))
            lp__loop_advertise(thread, loop);
        return;
    }
    /* The push publishes these three, which saves a short loop as many atomic operations. */
    lp__store(&loop->range.bounds, lp__blocks_pack(1, loop->blocks), LP_RELAXED);
    lp__store(&loop->advert.is_queued, true, LP_RELAXED);
    lp__store(&task->node.references, 2, LP_RELAXED);
    lp__ready_push(task->pool, thread, &loop->entry, LP_YOUNG);
}

void lp__loop_undeal(lp__loop *loop) {
    if (loop->task.entry.priority == LP_PRIORITY_BACKGROUND)
        lp__vacancy_watch(&loop->task.pool->vacancies, -1);
    lp__workshare_release(lp__loop_workshare(loop));
    lp__task_release(&loop->task);
}
