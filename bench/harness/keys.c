/* The input of each sort and scan, and the checks of their results. */
#include "harness.h"

#include <string.h>

uint32_t bench_keys[KEY_COUNT], bench_sums[KEY_COUNT];
size_t bench_key_count;

static uint64_t keys_made;   /* in all steps, so that no two have the same input */
static uint64_t fingerprint; /* of this step's keys, in whatever order */

/* SplitMix64. */
static uint64_t mix(uint64_t x) {
    x = (x + 1) * UINT64_C(0x9e3779b97f4a7c15);
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

static uint64_t take_fingerprint(void) {
    uint64_t sum = 0;
    for (size_t i = 0; i < bench_key_count; i++)
        sum += mix(bench_keys[i]);
    return sum;
}

void keys_prepare(bench_job job, size_t count) {
    bench_key_count = count;
    for (size_t i = 0; i < count; i++)
        bench_keys[i] = (uint32_t)mix(keys_made + i);
    keys_made += count;
    if (job == JOB_SORT)
        fingerprint = take_fingerprint();
    else /* keeps the page faults out of the step */
        memset(bench_sums, 0, count * sizeof *bench_sums);
}

void keys_check_sorted(void) {
    for (size_t i = 1; i < bench_key_count; i++)
        bench_check(bench_keys[i - 1] <= bench_keys[i], "the keys are in order");
    bench_check(take_fingerprint() == fingerprint, "a sort keeps each key");
}

void keys_check_sums(void) {
    uint32_t sum = 0;
    for (size_t i = 0; i < bench_key_count; i++) {
        sum += bench_keys[i];
        bench_check(bench_sums[i] == sum, "each sum is that of the keys up to it");
    }
}
