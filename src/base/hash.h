/* A chained hash table whose links lie inside its items. A zeroed table is empty, and an empty
 * table holds no memory. No call fails: without memory, the chains only get longer. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct lp__hash_link {
    struct lp__hash_link *next;
    size_t hash;
} lp__hash_link;

typedef struct lp__hash_table {
    lp__hash_link **buckets; /* NULL while `only_bucket` serves */
    lp__hash_link *only_bucket;
    size_t mask, count;
} lp__hash_table;

size_t lp__hash_text(const char *text);

static inline size_t lp__hash_address(const void *address) {
    return (uintptr_t)address * 0x9e3779b97f4a7c15u >> 32;
}

/* The chain that holds every item with this hash, among others. */
static inline lp__hash_link **lp__hash_chain(lp__hash_table *table, size_t hash) {
    return table->buckets ? &table->buckets[hash & table->mask] : &table->only_bucket;
}

void lp__hash_insert(lp__hash_table *table, lp__hash_link *link, size_t hash);
void lp__hash_remove(lp__hash_table *table, lp__hash_link *link);
