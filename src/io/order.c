#include "io/order.h"

#include "io/budget.h"

#include <string.h>

static lp__hash_table last_writes; /* by path */

lp__write *lp__order_last(const char *path) {
    size_t hash = lp__hash_text(path);
    for (lp__hash_link *link = *lp__hash_chain(&last_writes, hash); link; link = link->next) {
        lp__write *write = LP_CONTAINER(link, lp__write, by_path);
        if (link->hash == hash && strcmp(write->path, path) == 0)
            return write;
    }
    return NULL;
}

void lp__order_append(lp__write *write) {
    lp__hash_insert(&last_writes, &write->by_path, lp__hash_text(write->path));
    if (write->earlier) {
        write->earlier->later = write;
        lp__hash_remove(&last_writes, &write->earlier->by_path);
    }
}

lp__write *lp__order_advance(lp__write *write) {
    if (write->earlier && !write->earlier->draining)
        return NULL;
    for (lp__write *w = write; w && w->stage == LP_WRITE_READY && !w->draining; w = w->later)
        lp__budget_set_draining(w, true);
    return write->stage == LP_WRITE_READY && !write->earlier ? write : NULL;
}

lp__write *lp__order_remove(lp__write *write) {
    if (write->earlier)
        write->earlier->later = write->later;
    if (write->later) {
        write->later->earlier = write->earlier;
        return lp__order_advance(write->later);
    }
    if (write->earlier)
        lp__hash_insert(&last_writes, &write->earlier->by_path, write->by_path.hash);
    lp__hash_remove(&last_writes, &write->by_path);
    return NULL;
}

void lp__order_forget(void) {
    last_writes = (lp__hash_table){0};
}
