#include "stress/options.h"

#include "stress/gpus.h"
#include "stress/watchdog.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_SECONDS 60

static const scenario scenarios[] = {
#define SCENARIO(name, summary) {#name, summary, scenario_##name},
#include SCENARIO_TABLE
#undef SCENARIO
};
_Static_assert(COUNT_OF(scenarios) <= MAX_SCENARIOS, "too many scenarios");

static _Noreturn void show_help(const char *program) {
    printf("Usage: %s [OPTION]...\n"
           "Runs libpool in rounds, each with its own seed, and checks every task.\n\n"
           "  --seconds N      stop after N seconds (default: %d, if no other limit is given)\n"
           "  --tasks N        stop after N tasks\n"
           "  --rounds N       stop after N rounds\n"
           "  --seed N         the first round's seed; later ones count up (default: any)\n"
           "  --repeat         give every round the same seed, to bring a failure back\n"
           "  --threads N      threads in the pool, 1 to %d (default: it varies)\n"
           "  --cpus N         CPUs that the pools believe in, 1 to %d (default: it varies)\n"
           "  --scenario A,B   run only these (default: all, in turn)\n"
           "  --patience N     seconds without progress that count as a hang (default: %d)\n"
           "  --points         list the pauses at each point at the end\n"
           "  --help           show this\n\n"
           "Exit status: 0 if all was well, 1 after a failure, 2 for a mistake in the options.\n\n"
           "Scenarios:\n",
           program, DEFAULT_SECONDS, MAX_THREADS, MAX_THREADS, DEFAULT_PATIENCE_S);
    for (size_t i = 0; i < COUNT_OF(scenarios); i++)
        printf("  %-16s %s\n", scenarios[i].name, scenarios[i].summary);
    exit(0);
}

__attribute__((format(printf, 1, 2))) static _Noreturn void refuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("stress: ", stderr);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it misses va_start after one file. */
    vfprintf(stderr, format, arguments);
    fputs(" (see --help)\n", stderr);
    va_end(arguments);
    exit(2);
}

static uint64_t parse_number(const char *flag, const char *text, uint64_t low, uint64_t high) {
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end || errno || value < low || value > high)
        refuse("%s needs a whole number from %" PRIu64 " to %" PRIu64 ", not \"%s\"", flag, low,
               high, text);
    return value;
}

static const scenario *find_scenario(const char *name, size_t length) {
    for (size_t i = 0; i < COUNT_OF(scenarios); i++)
        if (strlen(scenarios[i].name) == length && strncmp(scenarios[i].name, name, length) == 0)
            return &scenarios[i];
    refuse("there is no scenario \"%.*s\"", (int)length, name);
}

static bool can_run(const scenario *candidate) {
    return !gpus_missing() || strncmp(candidate->name, "gpu", 3) != 0;
}

static void choose(options *out, const char *list) {
    for (bool more = true; more;) {
        size_t length = strcspn(list, ",");
        if (out->chosen_count == MAX_SCENARIOS)
            refuse("--scenario takes at most %d names", MAX_SCENARIOS);
        const scenario *found = find_scenario(list, length);
        if (!can_run(found))
            refuse("the scenario \"%s\" cannot run: %s", found->name, gpus_missing());
        out->chosen[out->chosen_count++] = found;
        more = list[length] != '\0';
        list += length + 1;
    }
}

/* Takes "--flag value" or "--flag=value". NULL if the argument at `*at` is another flag. */
static const char *value_of(const char *flag, char ***at) {
    const char *argument = **at;
    size_t length = strlen(flag);
    if (strncmp(argument, flag, length) != 0 || (argument[length] && argument[length] != '='))
        return NULL;
    if (argument[length])
        return argument + length + 1;
    if (!*++*at)
        refuse("%s needs a value", flag);
    return **at;
}

static void parse_with_value(options *out, char ***at) {
    const struct {
        const char *flag;
        uint64_t *value, low, high;
    } numbers[] = {
        {"--seed", &out->seed, 0, UINT64_MAX},        {"--seconds", &out->seconds, 1, 1000000000},
        {"--rounds", &out->rounds, 1, UINT64_MAX},    {"--tasks", &out->tasks, 1, UINT64_MAX},
        {"--threads", &out->threads, 1, MAX_THREADS}, {"--patience", &out->patience, 1, 86400},
        {"--cpus", &out->cpus, 1, MAX_THREADS},
    };
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        const char *text = value_of(numbers[i].flag, at);
        if (text) {
            *numbers[i].value =
                parse_number(numbers[i].flag, text, numbers[i].low, numbers[i].high);
            return;
        }
    }
    const char *list = value_of("--scenario", at);
    if (!list)
        refuse("unknown option \"%s\"", **at);
    choose(out, list);
}

options options_parse(int argc, char **argv) {
    options out = {.seed = scramble(now_ns()) % 1000000000000u, .patience = DEFAULT_PATIENCE_S};
    for (char **at = argv + 1; at < argv + argc; at++) {
        if (strcmp(*at, "--help") == 0 || strcmp(*at, "-h") == 0)
            show_help(argv[0]);
        else if (strcmp(*at, "--repeat") == 0)
            out.repeat = true;
        else if (strcmp(*at, "--points") == 0)
            out.points = true;
        else
            parse_with_value(&out, &at);
    }
    if (!out.seconds && !out.rounds && !out.tasks)
        out.seconds = DEFAULT_SECONDS;
    if (!out.chosen_count)
        for (size_t i = 0; i < COUNT_OF(scenarios); i++)
            if (can_run(&scenarios[i]))
                out.chosen[out.chosen_count++] = &scenarios[i];
    return out;
}
