/* Where a CPU lies, as one word, and how the kernel tells that. */
#pragma once

#include <stdint.h>

/* `cache` is the lowest CPU under the same last-level cache. Linux has at most 1,024 nodes. */
static inline uint32_t lp__place(unsigned package, unsigned node, unsigned cache) {
    return package % 64 << 26 | node % 1024 << 16 | cache % 65536;
}

static inline unsigned lp__place_node(uint32_t place) {
    return place >> 16 & 1023;
}

/* 0 under one last-level cache, 1 elsewhere in one NUMA node, and otherwise 2. Another package is
 * always 2, and so is another node under the same cache. */
static inline unsigned lp__place_distance(uint32_t a, uint32_t b) {
    return a == b ? 0 : a >> 16 == b >> 16 ? 1 : 2;
}

/* Reads a few small files. Whatever is missing counts as 0. `root` is put before every path, and is
 * "" except in tests. */
uint32_t lp__place_read(const char *root, unsigned cpu);
