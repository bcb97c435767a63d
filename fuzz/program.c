/* The libFuzzer target. An input is a pause schedule followed by a program
 * (tests/stress/program.h).
 */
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
    round_begin(&schedule, read_one_in(&in, 4));
    program_run(&in, 0);
    round_end();
    coverage_report();
    return 0;
}
