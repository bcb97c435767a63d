/* The counters and `busy` are seq_cst throughout: each change is followed by a look at another of
 * them or at the waiters, and the other side does the same in the opposite order. */
#include "pool/task/list.h"

#include "pool/task/task.h"

void lp__task_list_init(lp__task_list *list) {
    lp__stack_init(&list->arrivals);
    list->filed = NULL;
    list->last_number = 0;
    lp__store(&list->added, 0, LP_RELAXED);
    lp__store(&list->finished, 0, LP_RELAXED);
    lp__store(&list->pruned, 0, LP_RELAXED);
    lp__store(&list->busy, false, LP_RELAXED);
    lp__waiters_init(&list->waiters);
    lp__waiters_init(&list->iterators);
}

void lp__task_list_add(lp__task_list *list, lp__task_list_node *node, lp_task *task) {
    node->task = task;
    lp__node_retain(&task->node);
    lp__stack_push(&list->arrivals, &node->link);
    LP_PAUSE("list.add");
    lp__fetch_add(&list->added, 1, LP_SEQ_CST);
    lp__notify(&list->waiters);
}

uint64_t lp__task_list_added(lp__task_list *list) {
    return lp__load(&list->added, LP_SEQ_CST);
}

uint64_t lp__task_list_unfinished(lp__task_list *list) {
    uint64_t finished = lp__load(&list->finished, LP_SEQ_CST); /* first, as it trails `added` */
    return lp__task_list_added(list) - finished;
}

bool lp__task_list_is_idle(lp__task_list *list) {
    return lp__task_list_unfinished(list) == 0;
}

static lp__task_list_node *node_at(lp__link *link) {
    return LP_CONTAINER(link, lp__task_list_node, link);
}

static bool try_to_hold(lp__task_list *list) {
    return !lp__exchange(&list->busy, true, LP_SEQ_CST);
}

static void file_arrivals(lp__task_list *list) {
    for (lp__link *link = lp__stack_take_in_order(&list->arrivals), *next; link; link = next) {
        next = link->next;
        node_at(link)->number = ++list->last_number;
        link->next = list->filed;
        list->filed = link;
    }
}

/* Visits `most` unfinished tasks after `since`, drops the finished ones, and lets go of the
 * list. */
static uint64_t go_through(lp__task_list *list, uint64_t since, size_t most, lp__task_fn *call,
                           void *arg) {
    file_arrivals(list);
    lp__link *finished = NULL;
    uint64_t pruned = 0, last_number = list->last_number;
    for (lp__link **at = &list->filed, *link;
         most && (link = *at) && node_at(link)->number > since;) {
        lp_task *task = node_at(link)->task;
        if (lp__node_is_finished(&task->node)) {
            *at = link->next;
            link->next = finished;
            finished = link;
            pruned++;
        } else {
            if (call)
                call(task, arg);
            at = &link->next;
            most--;
        }
    }
    lp__fetch_add(&list->pruned, pruned, LP_SEQ_CST);
    LP_PAUSE("list.let_go");
    lp__store(&list->busy, false, LP_SEQ_CST);
    lp__notify(&list->iterators);

    for (lp__link *next; finished; finished = next) {
        next = finished->next;
        lp__task_release(node_at(finished)->task);
    }
    return last_number;
}

static bool is_half_finished(lp__task_list *list) {
    /* A task can be pruned before it is counted as finished, so the difference can be negative. */
    uint64_t finished = lp__load(&list->finished, LP_SEQ_CST);
    int64_t to_prune = (int64_t)(finished - lp__load(&list->pruned, LP_SEQ_CST));
    return to_prune > 0 && (uint64_t)to_prune >= lp__task_list_added(list) - finished;
}

static void prune(lp__task_list *list) {
    while (is_half_finished(list) && try_to_hold(list))
        go_through(list, 0, SIZE_MAX, NULL, NULL);
}

void lp__task_list_finished(lp__task_list *list, uint64_t tasks) {
    LP_PAUSE("task_list.finished");
    lp__fetch_add(&list->finished, tasks, LP_SEQ_CST);
    prune(list);
}

uint64_t lp__task_list_for_each(lp__task_list *list, uint64_t since, lp__task_fn *call, void *arg) {
    return lp__task_list_for_newest(list, since, SIZE_MAX, call, arg);
}

uint64_t lp__task_list_for_newest(lp__task_list *list, uint64_t since, size_t most,
                                  lp__task_fn *call, void *arg) {
    while (!try_to_hold(list)) {
        unsigned event = lp__own_event();
        uint32_t key = lp__event_key(event);
        lp__waiters_add(&list->iterators, event);
        if (lp__load(&list->busy, LP_SEQ_CST))
            lp__event_wait(event, key, LP_FOREVER);
    }
    uint64_t last_number = go_through(list, since, most, call, arg);
    prune(list);
    return last_number;
}
