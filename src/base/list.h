/* A doubly linked list whose links lie inside its items. A zeroed list is empty. */
#pragma once

#include <stddef.h>

typedef struct lp__list_link {
    struct lp__list_link *previous, *next;
} lp__list_link;

typedef struct lp__list {
    lp__list_link *first, *last;
    size_t length;
} lp__list;

static inline void lp__list_append(lp__list *list, lp__list_link *link) {
    *link = (lp__list_link){.previous = list->last};
    *(list->last ? &list->last->next : &list->first) = link;
    list->last = link;
    list->length++;
}

static inline void lp__list_remove(lp__list *list, lp__list_link *link) {
    *(link->previous ? &link->previous->next : &list->first) = link->next;
    *(link->next ? &link->next->previous : &list->last) = link->previous;
    list->length--;
}
