#include "base/hash.h"

#include "base/alloc.h"

/* FNV-1a, folded so that the low bits depend on all the others. */
size_t lp__hash_text(const char *text) {
    uint64_t hash = 0xcbf29ce484222325;
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
    return (size_t)(hash ^ hash >> 32);
}

static void add_to_chain(lp__hash_table *table, lp__hash_link *link) {
    lp__hash_link **chain = lp__hash_chain(table, link->hash);
    link->next = *chain;
    *chain = link;
}

static void grow(lp__hash_table *table) {
    lp__hash_table old = *table;
    size_t size = old.buckets ? 4 * (old.mask + 1) : 64;
    lp__hash_link **buckets = lp__alloc_zeroed(size * sizeof *buckets);
    if (!buckets)
        return;
    *table = (lp__hash_table){.buckets = buckets, .mask = size - 1, .count = old.count};
    for (size_t i = 0; i <= old.mask; i++) {
        for (lp__hash_link *link = *lp__hash_chain(&old, i), *next; link; link = next) {
            next = link->next;
            add_to_chain(table, link);
        }
    }
    lp__free(old.buckets);
}

void lp__hash_insert(lp__hash_table *table, lp__hash_link *link, size_t hash) {
    if (++table->count > table->mask + 8)
        grow(table);
    link->hash = hash;
    add_to_chain(table, link);
}

void lp__hash_remove(lp__hash_table *table, lp__hash_link *link) {
    lp__hash_link **at = lp__hash_chain(table, link->hash);
    while (*at != link)
        at = &(*at)->next;
    *at = link->next;
    if (--table->count == 0 && table->buckets) {
        lp__free(table->buckets);
        *table = (lp__hash_table){0};
    }
}
