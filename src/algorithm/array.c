/* An array of bytes as an lp_sequence, and the C calls that take one. */
#include "algorithm/sequence.h"
#include "base/alloc.h"

#include <string.h>

#define SPECIALISED static inline __attribute__((always_inline))

/* Calls a copy of `loop` for the element's size, if that is a common one. */
#define BY_SIZE(loop, self, ...)                                                                   \
    ((self)->size == 4    ? loop(4, *(self), __VA_ARGS__)                                          \
     : (self)->size == 8  ? loop(8, *(self), __VA_ARGS__)                                          \
     : (self)->size == 16 ? loop(16, *(self), __VA_ARGS__)                                         \
                          : loop((self)->size, *(self), __VA_ARGS__))

/* All fixed. */
typedef struct array {
    char *base, *buffer;
    size_t count, size;
    lp_compare_fn *compare; /* or else `test` */
    lp_test_fn *test;
    void *arg;
} array;

static char *at(const array *self, size_t position) {
    return position < self->count ? self->base + position * self->size
                                  : self->buffer + (position - self->count) * self->size;
}

/* Swaps as many words of this size as there are, and returns their bytes. */
SPECIALISED size_t swap_words(char *a, char *b, size_t bytes, size_t word) {
    size_t done = 0;
    for (; bytes - done >= word; done += word) {
        char from_a[16], from_b[16];
        memcpy(from_a, a + done, word);
        memcpy(from_b, b + done, word);
        memcpy(a + done, from_b, word);
        memcpy(b + done, from_a, word);
    }
    return done;
}

SPECIALISED void swap_bytes(char *a, char *b, size_t bytes) {
    size_t done = swap_words(a, b, bytes, 16);
    done += swap_words(a + done, b + done, bytes - done, 8);
    done += swap_words(a + done, b + done, bytes - done, 4);
    swap_words(a + done, b + done, bytes - done, 1);
}

static bool is_before(const array *self, const void *a, const void *b) {
    return self->compare(self->arg, a, b) < 0;
}

/* ---- The inner loops ---- */

SPECIALISED void insert_each(size_t size, array self, size_t begin, size_t end) {
    char *first = self.base + begin * size;
    for (size_t next = 1; next < end - begin; next++)
        for (char *one = first + next * size; one > first && is_before(&self, one, one - size);
             one -= size)
            swap_bytes(one - size, one, size);
}

SPECIALISED size_t split_run(size_t size, array self, size_t begin, size_t end, size_t pivot,
                             bool or_equal) {
    size_t front = begin;
    for (size_t next = begin; next < end; next++) {
        char *one = self.base + next * size, *limit = self.base + pivot * size;
        bool passes = self.test  ? self.test(self.arg, one)
                      : or_equal ? !is_before(&self, limit, one)
                                 : is_before(&self, one, limit);
        if (size == 4 || size == 8 || size == 16 ||
            passes) /* a small swap costs less than a branch */
            swap_bytes(self.base + front * size, one, size);
        front += passes;
    }
    return front;
}

SPECIALISED void merge_runs(size_t size, array self, const char *a, size_t a_left, const char *b,
                            size_t b_left, char *out) {
    for (; a_left && b_left; out += size) {
        bool b_is_first = is_before(&self, b, a);
        memcpy(out, (const char *[]){a, b}[b_is_first], size);
        a += size * !b_is_first, a_left -= !b_is_first;
        b += size * b_is_first, b_left -= b_is_first;
    }
    memcpy(out, a_left ? a : b, (a_left + b_left) * size);
}

/* ---- The sequence ---- */

static int less(void *arg, size_t a, size_t b, bool *out) {
    *out = is_before(arg, at(arg, a), at(arg, b));
    return 0;
}

static int sort_few(void *arg, size_t begin, size_t end) {
    BY_SIZE(insert_each, (array *)arg, begin, end);
    return 0;
}

static void swap(void *arg, size_t a, size_t b, size_t count) {
    swap_bytes(at(arg, a), at(arg, b), count * ((array *)arg)->size);
}

static int split(void *arg, size_t begin, size_t end, size_t pivot, bool or_equal, size_t *middle) {
    *middle = BY_SIZE(split_run, (array *)arg, begin, end, pivot, or_equal);
    return 0;
}

static int merge(void *arg, size_t a, size_t a_end, size_t b, size_t b_end, size_t to) {
    BY_SIZE(merge_runs, (array *)arg, at(arg, a), a_end - a, at(arg, b), b_end - b, at(arg, to));
    return 0;
}

static const lp_sequence of_bytes = {less, sort_few, swap, split, merge};

/* ---- The calls ---- */

static int check(const array *self) {
    if (!self->size || !(self->compare || self->test) || (self->count && !self->base))
        return LP_ERR_INVALID;
    return self->count > LP_MAX_SEQUENCE / self->size ? LP_ERR_LIMIT : 0;
}

int lp_sort_sized(lp_pool *pool, void *base, size_t count, size_t size, lp_compare_fn *compare,
                  void *arg, const lp_task_options *options, size_t options_size) {
    array self = {.base = base, .count = count, .size = size, .compare = compare, .arg = arg};
    int error = check(&self);
    return error ? error
                 : lp_sort_sequence_sized(pool, count, &of_bytes, &self, options, options_size);
}

int lp_stable_sort_sized(lp_pool *pool, void *base, size_t count, size_t size,
                         lp_compare_fn *compare, void *arg, const lp_task_options *options,
                         size_t options_size) {
    array self = {.base = base, .count = count, .size = size, .compare = compare, .arg = arg};
    int status = check(&self);
    if (status)
        return status;
    if (!(self.buffer = lp__alloc(count * size)))
        return LP_ERR_MEMORY;
    status = lp_stable_sort_sequence_sized(pool, count, &of_bytes, &self, options, options_size);
    lp__free(self.buffer);
    return status;
}

int lp_partition_sized(lp_pool *pool, void *base, size_t count, size_t size, lp_test_fn *test,
                       void *arg, size_t *passed, const lp_task_options *options,
                       size_t options_size) {
    array self = {.base = base, .count = count, .size = size, .test = test, .arg = arg};
    int error = check(&self);
    return error ? error
                 : lp_partition_sequence_sized(pool, count, &of_bytes, &self, passed, options,
                                               options_size);
}
