/* A circular list that runs through its members. It does no locking. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct lp__circle {
    struct lp__circle *next, *previous;
} lp__circle;

static inline void lp__circle_init(lp__circle *list) {
    list->next = list->previous = list;
}

static inline bool lp__circle_empty(const lp__circle *list) {
    return list->next == list;
}

static inline void lp__circle_append(lp__circle *list, lp__circle *link) {
    *link = (lp__circle){list, list->previous};
    list->previous->next = link;
    list->previous = link;
}

static inline void lp__circle_remove(lp__circle *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
}
