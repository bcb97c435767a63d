#include "stress/program.h"
#include "stress/scenario.h"

void scenario_random(unsigned threads, rng *random) {
    static uint8_t bytes[16384];
    size_t size = rng_range(random, 64, sizeof bytes);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)rng_next(random);
    program_run(&(reader){bytes, bytes + size}, threads);
}
