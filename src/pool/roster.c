/* The counters and `busy` are seq_cst throughout: each change is followed by a look at another of
 * them or at the watchers, and the other side does the same in the opposite order. */
#include "pool/roster.h"

#include "pool/task.h"

void lp__roster_init(lp__roster *roster) {
    lp__stack_init(&roster->arrivals);
    roster->filed = NULL;
    roster->last_number = 0;
    lp__store(&roster->added, 0, LP_RELAXED);
    lp__store(&roster->finished, 0, LP_RELAXED);
    lp__store(&roster->pruned, 0, LP_RELAXED);
    lp__store(&roster->busy, false, LP_RELAXED);
    lp__watchers_init(&roster->watchers);
    lp__watchers_init(&roster->visitors);
}

void lp__roster_add(lp__roster *roster, lp__listing *listing, lp_task *task) {
    listing->task = task;
    lp__node_retain(&task->node);
    lp__stack_push(&roster->arrivals, &listing->link);
    LP_PAUSE("roster.add");
    lp__fetch_add(&roster->added, 1, LP_SEQ_CST);
    lp__ring(&roster->watchers);
}

uint64_t lp__roster_added(lp__roster *roster) {
    return lp__load(&roster->added, LP_SEQ_CST);
}

bool lp__roster_is_idle(lp__roster *roster) {
    uint64_t finished = lp__load(&roster->finished, LP_SEQ_CST); /* first, as it trails `added` */
    return finished == lp__roster_added(roster);
}

static lp__listing *listing_at(lp__link *link) {
    return LP_CONTAINER(link, lp__listing, link);
}

static bool try_to_hold(lp__roster *roster) {
    return !lp__exchange(&roster->busy, true, LP_SEQ_CST);
}

static void file_arrivals(lp__roster *roster) {
    for (lp__link *link = lp__stack_take_in_order(&roster->arrivals), *next; link; link = next) {
        next = link->next;
        listing_at(link)->number = ++roster->last_number;
        link->next = roster->filed;
        roster->filed = link;
    }
}

/* Visits the unfinished tasks after `since`, drops the finished ones, and lets go of the list. */
static uint64_t go_through(lp__roster *roster, uint64_t since, lp__visitor *visit, void *arg) {
    file_arrivals(roster);
    lp__link *finished = NULL;
    uint64_t pruned = 0, last_number = roster->last_number;
    for (lp__link **at = &roster->filed, *link; (link = *at) && listing_at(link)->number > since;) {
        lp_task *task = listing_at(link)->task;
        if (lp__node_is_finished(&task->node)) {
            *at = link->next;
            link->next = finished;
            finished = link;
            pruned++;
        } else {
            if (visit)
                visit(task, arg);
            at = &link->next;
        }
    }
    lp__fetch_add(&roster->pruned, pruned, LP_SEQ_CST);
    LP_PAUSE("roster.let_go");
    lp__store(&roster->busy, false, LP_SEQ_CST);
    lp__ring(&roster->visitors);

    for (lp__link *next; finished; finished = next) {
        next = finished->next;
        lp__task_release(listing_at(finished)->task);
    }
    return last_number;
}

static bool is_half_finished(lp__roster *roster) {
    /* A task can be pruned before it is counted as finished, so the difference can be negative. */
    uint64_t finished = lp__load(&roster->finished, LP_SEQ_CST);
    int64_t to_prune = (int64_t)(finished - lp__load(&roster->pruned, LP_SEQ_CST));
    return to_prune > 0 && (uint64_t)to_prune >= lp__roster_added(roster) - finished;
}

static void prune(lp__roster *roster) {
    while (is_half_finished(roster) && try_to_hold(roster))
        go_through(roster, 0, NULL, NULL);
}

void lp__roster_finished(lp__roster *roster) {
    LP_PAUSE("roster.finished");
    if (lp__fetch_add(&roster->finished, 1, LP_SEQ_CST) + 1 == lp__roster_added(roster))
        lp__ring(&roster->watchers);
    prune(roster);
}

uint64_t lp__roster_visit(lp__roster *roster, uint64_t since, lp__visitor *visit, void *arg) {
    while (!try_to_hold(roster)) {
        unsigned bell = lp__own_bell();
        uint32_t ticket = lp__bell_ticket(bell);
        lp__watch(&roster->visitors, bell);
        if (lp__load(&roster->busy, LP_SEQ_CST))
            lp__bell_sleep(bell, ticket, LP_FOREVER);
    }
    uint64_t last_number = go_through(roster, since, visit, arg);
    prune(roster);
    return last_number;
}
