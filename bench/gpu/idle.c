/* How long the host leaves a GPU without work, around kernels of a known length. */
#include "bench.h"

#include <stdio.h>

enum { ROUNDS = 7, ROUND_US = 20000, FEWEST_KERNELS = 8 };

static const struct row {
    const char *name;
    rhythm how;
    unsigned kernel_us;
} rows[] = {
    {"round trip, waiting", WAITING, 5},         {"round trip, waiting", WAITING, 200},
    {"round trip, waiting", WAITING, 5000},      {"round trip, consumed", CONSUMED, 5},
    {"round trip, consumed", CONSUMED, 200},     {"round trip, consumed", CONSUMED, 5000},
    {"round trip, CPU task", THROUGH_CPU, 5},    {"round trip, CPU task", THROUGH_CPU, 200},
    {"round trip, CPU task", THROUGH_CPU, 5000}, {"chain", QUEUED, 5},
    {"chain, in a group", GROUPED, 5},           {"chain, unattended", UNATTENDED, 5},
};

/* Microseconds for each kernel, beyond its own length. */
static double gap(const rig *r, const struct row *row, spin_fn *side) {
    uint32_t count = ROUND_US / row->kernel_us;
    count = count < FEWEST_KERNELS ? FEWEST_KERNELS : count;
    double start = nanoseconds(CLOCK_MONOTONIC);
    side(r, row->how, row->kernel_us * UINT64_C(1000), count);
    return (nanoseconds(CLOCK_MONOTONIC) - start) / 1000 / count - row->kernel_us;
}

void compare_idleness(const rig *r, bool watchdog) {
    printf("\nMicroseconds between two kernels, as medians, and the time in kernels%s.\n"
           "                        kernel   by hand   libpool      busy\n",
           watchdog ? ", with a watchdog" : "");
    for (const struct row *row = rows; row < rows + sizeof rows / sizeof *rows; row++) {
        double hand[ROUNDS], pool[ROUNDS];
        for (int round = 0; round < ROUNDS; round++) {
            hand[round] = gap(r, row, spin_by_hand);
            pool[round] = gap(r, row, spin_on_libpool);
        }
        double idle = median(pool, ROUNDS);
        printf("%-22s %7u %9.2f %9.2f %8.1f%%\n", row->name, row->kernel_us, median(hand, ROUNDS),
               idle, 100 * row->kernel_us / (row->kernel_us + idle));
    }
}
