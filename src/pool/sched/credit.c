#include "pool/sched/credit.h"

#include "pool/sched/ready.h"

/* The thread pops its entries, because it may look only into those that it has won. */
static void list_the_rest(lp__thread_state *thread) {
    lp__deque *deque = &thread->deque;
    lp__link *popped = NULL;
    for (uintptr_t item;
         lp__deque_bottom(deque) > thread->credit.base && (item = lp__deque_pop(deque));) {
        lp__entry *entry = lp__entry_of(item);
        if (entry->is_unlisted)
            lp__ready_list_member(entry);
        entry->link.next = popped;
        popped = &entry->link;
    }
    for (lp__link *next; popped; popped = next) {
        next = popped->next;
        lp__ready_push_child(thread, lp__entry_at(popped));
    }
}

static void report_listed(lp__credit *credit, lp_group *group) {
    if (credit->listed_finished)
        lp__task_list_finished(&group->members, credit->listed_finished);
    credit->listed_finished = 0;
}

void lp__credit_settle(lp__thread_state *thread) {
    lp__credit *credit = &thread->credit;
    lp_group *group = lp__adopted_group(thread);
    lp__runner_clear(&thread->group_runner);
    lp__store(&thread->group, NULL, LP_RELAXED);
    if (credit->has_unlisted)
        list_the_rest(thread);
    /* Pruning and freeing may run a callback that comes back here. */
    lp__credit kept = *credit;
    *credit = (lp__credit){0};
    report_listed(&kept, group);
    if (kept.members)
        lp__group_count_off(group, kept.members);
}

void lp__credit_adopt(lp__thread_state *thread, lp_group *group) {
    while (lp__adopted_group(thread) && lp__adopted_group(thread) != group)
        lp__credit_settle(thread);
    int64_t bottom = lp__deque_bottom(&thread->deque);
    if (!group || (lp__adopted_group(thread) && bottom >= thread->credit.base))
        return;
    thread->credit.base = bottom;
    lp__runner_set(&thread->group_runner, thread->number, &thread->deque);
    if (lp__adopted_group(thread))
        return;
    /* seq_cst: releases the new note to lp__help_group, and precedes the check for waiters. */
    lp__store(&thread->group, group, LP_SEQ_CST);
    lp__notify(&group->members.waiters);
}

void lp__credit_submit(lp__thread_state *thread, lp_group *group) {
    if (!thread || lp__adopted_group(thread) != group) {
        lp__wait_group_add(&group->count, 1);
        return;
    }
    /* The last count is never spent: it keeps the group alive for report_listed. */
    if (thread->credit.members <= 1) {
        lp__wait_group_add(&group->count, LP_CREDIT_BATCH);
        thread->credit.members += LP_CREDIT_BATCH;
    }
    thread->credit.members--;
}

void lp__credit_finish(lp__thread_state *thread, lp_task *member) {
    lp_group *group = lp__group_of(member);
    bool is_listed = !member->entry.is_unlisted;
    if (!thread || lp__adopted_group(thread) != group) {
        if (is_listed)
            lp__task_list_finished(&group->members, 1);
        lp__group_count_off(group, 1);
        return;
    }
    thread->credit.members++;
    if ((thread->credit.listed_finished += is_listed) >= LP_CREDIT_BATCH)
        report_listed(&thread->credit, group);
}
