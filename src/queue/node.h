/* A node of the task graph: its references, its counter of unfinished parents, and its successors.
 *
 *     pending > 0  ->  pending == 0  ->  pending == LP_CLAIMED  ->  successors == closed
 *       waiting           ready                running                   finished
 *
 * The child owns its edges and pushes them on its parents. A parent finishes by swapping in the
 * closed mark, so each edge is either taken by the parent or refused, never both and never neither.
 * Counters and links are separate words, and each step is one word-sized write. */
#pragma once

#include "queue/event_count.h"

#define LP_CLAIMED UINT32_MAX

typedef struct lp__edge {
    LP_PLAIN(struct lp__edge *) next; /* the submitter, until the edge is linked */
    LP_PLAIN(struct lp__node *) child;
    LP_PLAIN(struct lp__node *) parent; /* a reference, dropped by whoever claims the child */
} lp__edge;

typedef struct lp__node {
    LP_ATOMIC(uint32_t) references;   /* anyone who holds one */
    LP_ATOMIC(uint32_t) pending;      /* the submitter, parents, lp__node_hold, the claimer */
    LP_ATOMIC(lp__edge *) successors; /* submitters of children, and then the finisher */
    lp__waiters waiters;              /* notified when the node gets ready, and when it finishes */
} lp__node;

#define LP_CLOSED ((lp__edge *)1)

/* A submitter counts the parents, and one more for itself until every edge is in place. */
static inline void lp__node_init(lp__node *node, uint32_t references, uint32_t pending) {
    lp__store(&node->references, references, LP_RELAXED);
    lp__store(&node->pending, pending, LP_RELAXED);
    lp__store(&node->successors, (lp__edge *)NULL, LP_RELAXED);
    lp__waiters_init(&node->waiters);
}

/* ---- References ---- */

static inline void lp__node_retain(lp__node *node) {
    lp__fetch_add(&node->references, 1, LP_RELAXED);
}

/* True if that was the last reference, so that the caller must free the node. */
static inline bool lp__node_release(lp__node *node) {
    LP_PAUSE("node.release");
    /* acquire: from the decrement below. The sole holder need not write the count. */
    if (lp__load(&node->references, LP_ACQUIRE) == 1)
        return true;
    /* acq_rel: every holder's accesses come before the last holder's free. */
    return lp__fetch_sub(&node->references, 1, LP_ACQ_REL) == 1;
}

/* ---- The counter ---- */

static inline uint32_t lp__node_pending(lp__node *node) {
    /* seq_cst: a waiter's look, against lp__node_satisfy. */
    return lp__load(&node->pending, LP_SEQ_CST);
}

/* Takes `count` off the counter. True if the node is now ready: the caller then holds the reference
 * that the queue will own. Otherwise another thread may run and free the node at once. */
static inline bool lp__node_satisfy(lp__node *node, uint32_t count) {
    LP_PAUSE("node.satisfy");
    /* seq_cst: releases the parent's writes to lp__node_claim, acquires the node for the last
     * caller, and precedes lp__notify. */
    if (lp__fetch_sub(&node->pending, count, LP_SEQ_CST) != count)
        return false;
    LP_PAUSE("node.ready");
    lp__notify(&node->waiters);
    return true;
}

/* Keeps a waiting node from getting ready, so that its edges and their parents can be read. Undo it
 * with lp__node_satisfy. False if the node is no longer waiting. */
static inline bool lp__node_hold(lp__node *node) {
    uint32_t pending = lp__load(&node->pending, LP_RELAXED);
    do {
        if (pending == 0 || pending == LP_CLAIMED)
            return false;
        LP_PAUSE("node.hold");
        /* The edges came with the caller's reference, so there is nothing to acquire. */
    } while (!lp__cas(&node->pending, &pending, pending + 1, LP_RELAXED, LP_RELAXED));
    return true;
}

/* True for exactly one caller, once the node is ready. A waiter may win while the node is still in
 * a queue; that entry is then stale, and whoever takes it only drops its reference. */
static inline bool lp__node_claim(lp__node *node) {
    uint32_t ready = 0;
    LP_PAUSE("node.claim");
    /* acquire: from every lp__node_satisfy. */
    return lp__cas(&node->pending, &ready, LP_CLAIMED, LP_ACQUIRE, LP_RELAXED);
}

/* ---- Successors ---- */

static inline bool lp__node_is_finished(lp__node *node) {
    /* seq_cst: acquires from lp__node_finish, and is a waiter's look against it. */
    return lp__load(&node->successors, LP_SEQ_CST) == LP_CLOSED;
}

/* True if the parent will satisfy the edge's child. False if it has finished: its writes are then
 * visible to the caller, who satisfies the child instead. */
static inline bool lp__node_link(lp__node *parent, lp__edge *edge) {
    /* acquire, here and when the CAS fails: from lp__node_finish. */
    lp__edge *head = lp__load(&parent->successors, LP_ACQUIRE);
    while (head != LP_CLOSED) {
        edge->next = head;
        LP_PAUSE("node.link");
        /* acq_rel: releases the edge to lp__node_finish. C11 wants it as strong as the failure.
         * Kept over release: for that rule alone. */
        if (lp__cas(&parent->successors, &head, edge, LP_ACQ_REL, LP_ACQUIRE))
            return true;
    }
    return false;
}

/* Returns the edges to satisfy, newest first. The caller holds a reference. */
static inline lp__edge *lp__node_finish(lp__node *node) {
    LP_PAUSE("node.finish");
    /* seq_cst: acquires from lp__node_link, releases to it and to lp__node_is_finished, and
     * precedes lp__notify. */
    lp__edge *edges = lp__exchange(&node->successors, LP_CLOSED, LP_SEQ_CST);
    LP_PAUSE("node.finished");
    lp__notify(&node->waiters);
    return edges;
}

/* Satisfies edges from the list until that makes a child ready, and returns that child, or NULL at
 * the end of the list. */
static inline lp__node *lp__node_next_ready(lp__edge **edges) {
    while (*edges) {
        lp__node *child = (*edges)->child;
        *edges = (*edges)->next; /* first, since the edge may be freed with its child */
        if (lp__node_satisfy(child, 1))
            return child;
    }
    return NULL;
}
