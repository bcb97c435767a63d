/* The one waiting loop: help, spin a little, then register with all that matters and sleep. */
#pragma once

#include "pool/layer.h"
#include "pool/task/list.h"

/* What to wait for, and what to help with meanwhile. Only `done` is required. */
typedef struct lp__wait {
    bool (*done)(void *arg); /* its loads are seq_cst if there are waiters */
    void *arg;
    bool is_costly;       /* ask `done` only when there is nothing to run */
    lp__waiters *waiters; /* notified when `done` may have changed; without them it is polled */
    uint64_t deadline_ns; /* 0 for none */

    lp_task *task;              /* help with it and its prerequisites */
    lp__task_list *list;        /* help with each of these tasks and their prerequisites */
    lp_group *group;            /* if `list` is its list: help with its unlisted members too */
    struct lp__join_half *half; /* help with what its thief has made */
    bool helps_only_if_stuck;   /* leave `task` to others, unless no thread can come for it */

    /* Run anything of this pool. The graph is then only walked if it reaches into other pools. */
    lp_pool *any_work_of;
} lp__wait;

/* Returns 0, LP_ERR_TIMEOUT or LP_ERR_DEADLOCK. */
int lp__wait_run(const lp__wait *wait);

/* Whether the caller is inside a prerequisite of one of these tasks. Runs nothing. */
bool lp__task_list_needs_caller(lp__task_list *list);
