#include "io/order.h"

#include "io/budget.h"

#include <string.h>

static lp__hash_table last_writes; /* by each of their keys */

static lp__write *last_with(int kind, const char *key) {
    size_t hash = lp__hash_text(key);
    for (lp__hash_link *link = *lp__hash_chain(&last_writes, hash); link; link = link->next) {
        const struct lp__order_key *entry = LP_CONTAINER(link, struct lp__order_key, link);
        lp__write *write = entry->write;
        if (link->hash == hash && entry == &write->by_key[kind] &&
            strcmp(write->target.keys[kind], key) == 0)
            return write;
    }
    return NULL;
}

static lp__write *last_to(const lp__path *path) {
    lp__write *last = NULL;
    for (int kind = 0; kind < LP_PATH_KEYS && !last; kind++)
        last = path->keys[kind] ? last_with(kind, path->keys[kind]) : NULL;
    return last;
}

static void set_last(lp__write *write, bool is_last) {
    for (int kind = 0; kind < LP_PATH_KEYS; kind++) {
        const char *key = write->target.keys[kind];
        write->by_key[kind].write = write;
        if (key && is_last)
            lp__hash_insert(&last_writes, &write->by_key[kind].link, lp__hash_text(key));
        else if (key)
            lp__hash_remove(&last_writes, &write->by_key[kind].link);
    }
}

/* Finds the write's neighbours to be, and returns the earlier one. */
static lp__write *find_place(const lp__write *write, lp__write **later) {
    lp__write *earlier = last_to(&write->target);
    for (*later = NULL; earlier && earlier->rank > write->rank && !earlier->draining;
         earlier = earlier->earlier)
        *later = earlier;
    return earlier;
}

lp__write *lp__order_earlier(const lp__write *write) {
    lp__write *later;
    return find_place(write, &later);
}

void lp__order_join(lp__write *write) {
    write->in_chain = true;
    write->earlier = find_place(write, &write->later);
    if (write->earlier)
        write->earlier->later = write;
    if (write->later) {
        write->later->earlier = write;
        return;
    }
    set_last(write, true);
    if (write->earlier)
        set_last(write->earlier, false);
}

lp__write *lp__order_advance(lp__write *write) {
    if (write->earlier && !write->earlier->draining)
        return NULL;
    for (lp__write *w = write; w && w->stage == LP_WRITE_READY && !w->draining; w = w->later)
        lp__budget_set_draining(w, true);
    return write->stage == LP_WRITE_READY && !write->earlier ? write : NULL;
}

lp__write *lp__order_remove(lp__write *write) {
    if (!write->in_chain)
        return NULL;
    if (write->earlier)
        write->earlier->later = write->later;
    if (write->later) {
        write->later->earlier = write->earlier;
        return lp__order_advance(write->later);
    }
    if (write->earlier)
        set_last(write->earlier, true);
    set_last(write, false);
    return NULL;
}

void lp__order_forget(void) {
    last_writes = (lp__hash_table){0};
}
