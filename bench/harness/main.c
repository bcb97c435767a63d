/* The command line of every benchmark program. */
#include "harness.h"
#include "shim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_USAGE = 2, EXIT_WRONG = 3, MAX_SECONDS = 600 };

unsigned bench_threads;

static const workload *chosen;
static bench_trial current;

void bench_fail(const char *expectation) {
    fprintf(stderr, "wrong result: expected that %s\n", expectation);
    _Exit(EXIT_WRONG);
}

static void list(const bench_form *forms, size_t count) {
    for (const workload *w = workloads; w->name; w++)
        for (size_t i = 0; i < count; i++)
            if (forms[i].job == w->job)
                printf("%s %s\n", w->name, forms[i].idiom);
}

static bool choose(const char *name, const char *idiom, const bench_form *forms, size_t count) {
    for (chosen = workloads; chosen->name; chosen++)
        for (current.form = forms; current.form < forms + count; current.form++)
            if (current.form->job == chosen->job && strcmp(chosen->name, name) == 0 &&
                strcmp(current.form->idiom, idiom) == 0)
                return true;
    return false;
}

static bool parse_numbers(const char *threads_text, const char *seconds_text) {
    char *threads_end, *seconds_end;
    long threads = strtol(threads_text, &threads_end, 10);
    long least = chosen->job == JOB_PROBE ? 2 : 1;
    bench_threads = (unsigned)threads;
    current.seconds = strtod(seconds_text, &seconds_end);
    return !*threads_end && threads >= least && threads <= MAX_THREADS && !*seconds_end &&
           current.seconds > 0 && current.seconds <= MAX_SECONDS;
}

static void measure(void) {
    chosen->measure(&current);
}

int bench_main(int argc, char **argv, const bench_form *forms, size_t count) {
    shim_init(&argc, argv);
    if (argc == 2 && strcmp(argv[1], "--list") == 0) {
        list(forms, count);
        return 0;
    }
    if (argc != 5 || !choose(argv[1], argv[2], forms, count) || !parse_numbers(argv[3], argv[4])) {
        fprintf(stderr,
                "Usage: %s WORKLOAD IDIOM THREADS SECONDS [--benchmark_...]\n"
                "--list prints the workloads and their idioms. THREADS is from 1 (2 for hot, cold\n"
                "and create) to %d, and SECONDS is above 0 and at most %d.\n",
                argv[0], MAX_THREADS, MAX_SECONDS);
        return EXIT_USAGE;
    }
    current.name = chosen->name;
    current.origin = now_ns();
    current.form->host(measure);
    return 0;
}
