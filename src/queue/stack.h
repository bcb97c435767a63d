/* An intrusive stack that anyone may push on, and that is only ever emptied whole.
 *
 * There is no single-node pop. So nobody reads a node that it does not own, and no CAS depends on
 * what a node contains: if the head changes and changes back, a push is still right. The injectors,
 * the overflow lists and the record free lists are all this stack. */
#pragma once

#include "base/atomic.h"

typedef struct lp__link {
    LP_PLAIN(struct lp__link *) next; /* written by whoever holds the node */
} lp__link;

typedef struct lp__stack {
    LP_ATOMIC(lp__link *) head;
} lp__stack;

static inline void lp__stack_init(lp__stack *stack) {
    lp__store(&stack->head, (lp__link *)NULL, LP_RELAXED);
}

/* The newest node. Its links may be followed only on a stack that nobody empties. */
static inline lp__link *lp__stack_top(lp__stack *stack) {
    /* seq_cst: the last check of a thread that is going to sleep, against the pushes below. */
    return lp__load(&stack->head, LP_SEQ_CST);
}

static inline bool lp__stack_is_empty(lp__stack *stack) {
    return lp__stack_top(stack) == NULL;
}

/* The newest node, or NULL. The caller does not own it, and may only prefetch it. */
static inline const void *lp__stack_hint(lp__stack *stack) {
    return lp__load(&stack->head, LP_RELAXED);
}

/* Pushes the nodes from `first` to `last`, which are already linked to each other. */
static inline void lp__stack_push_chain(lp__stack *stack, lp__link *first, lp__link *last) {
    lp__link *head = lp__load(&stack->head, LP_RELAXED);
    do {
        last->next = head;
        LP_PAUSE("stack.push");
        /* seq_cst: releases the nodes to lp__stack_take, and precedes the look for sleepers. */
    } while (!lp__cas(&stack->head, &head, first, LP_SEQ_CST, LP_RELAXED));
}

static inline void lp__stack_push(lp__stack *stack, lp__link *node) {
    lp__stack_push_chain(stack, node, node);
}

/* Puts a whole list on an empty stack. Only for a stack that no other thread adds to. */
static inline void lp__stack_place(lp__stack *stack, lp__link *list) {
    LP_PAUSE("stack.place");
    /* seq_cst: releases the nodes to lp__stack_take, and precedes the look for sleepers. */
    lp__store(&stack->head, list, LP_SEQ_CST);
}

/* Takes every node, the last pushed first. */
static inline lp__link *lp__stack_take(lp__stack *stack) {
    if (lp__stack_is_empty(stack))
        return NULL;
    LP_PAUSE("stack.take");
    /* acquire: from every push since the last take, or from lp__stack_place. */
    return lp__exchange(&stack->head, (lp__link *)NULL, LP_ACQUIRE);
}

/* Takes every node, the first pushed first. */
static inline lp__link *lp__stack_take_in_order(lp__stack *stack) {
    lp__link *reversed = NULL;
    for (lp__link *node = lp__stack_take(stack), *next; node; node = next) {
        next = node->next;
        node->next = reversed;
        reversed = node;
    }
    return reversed;
}
