/* The libFuzzer target. An input is a pause schedule, a machine and a program
 * (tests/stress/program.h). */
#include "stress/program.h"
#include "stress/watchdog.h"

#include "coverage.h"

static pause_schedule read_schedule(reader *in) {
    unsigned flags = read_byte(in);
    pause_schedule schedule = {
        .seed = read_byte(in),
        .hot_count = read_below(in, MAX_HOT_POINTS + 1),
        .thrift = 4u << (flags & 3),
        .noise = flags >> 2 & 1,
        .signals = flags >> 3 & 1,
    };
    /* Always as many bytes, so that a change of the count leaves the program as it is. */
    for (unsigned i = 0; i < MAX_HOT_POINTS; i++) {
        schedule.hot[i].point = read_byte(in);
        unsigned manner = read_byte(in);
        schedule.hot[i].style = (pause_style)(manner & 3);
        schedule.hot[i].rarity = manner >> 2 & 3;
    }
    return schedule;
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    watchdog_start(DEFAULT_PATIENCE_S);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    reader in = {data, size ? data + size : data};
    pause_schedule schedule = read_schedule(&in);
    /* 0 leaves the CPUs to the machine, and the threads to the program. */
    static const struct {
        unsigned cpus, threads;
    } machines[] = {{0, 0}, {6, 0}, {6, 0}, {1, 0}, {0, 0}, {3, 0}, {10, 10}, {18, 18}};
    unsigned machine = read_byte(&in);
    bool trim = machine % 4 == 3;
    machine = machine / 4 % COUNT_OF(machines);
    round_begin(&schedule, trim, machines[machine].cpus);
    program_run(&in, machines[machine].threads);
    round_end();
    coverage_report();
    return 0;
}
