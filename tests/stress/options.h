/* The harness's command line. */
#ifndef STRESS_OPTIONS_H
#define STRESS_OPTIONS_H

#include "stress/scenario.h"

#define MAX_SCENARIOS 64

typedef struct scenario {
    const char *name, *summary;
    scenario_fn *run;
} scenario;

typedef struct options {
    uint64_t seed, seconds, rounds, tasks; /* a limit of 0 is none */
    uint64_t threads, cpus;                /* 0: vary them */
    uint64_t patience;
    bool repeat, points;
    const scenario *chosen[MAX_SCENARIOS];
    size_t chosen_count;
} options;

/* Exits with 0 after --help, and with 2 after a mistake. */
options options_parse(int argc, char **argv);

#endif
