/* A circular list that runs through its members. It does no locking. */
#ifndef LP_CUDA_LIST_H
#define LP_CUDA_LIST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct lp__list {
    struct lp__list *next, *previous;
} lp__list;

/* The struct of `type` whose `field` is at `link`. */
#define LP_LIST_OWNER(link, type, field) ((type *)(void *)((char *)(link)-offsetof(type, field)))

static inline void lp__list_init(lp__list *list) {
    list->next = list->previous = list;
}

static inline bool lp__list_empty(const lp__list *list) {
    return list->next == list;
}

static inline void lp__list_append(lp__list *list, lp__list *link) {
    *link = (lp__list){list, list->previous};
    list->previous->next = link;
    list->previous = link;
}

static inline void lp__list_remove(lp__list *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
}

#endif
