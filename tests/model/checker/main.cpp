/* Usage: MODEL [--short] [SCENARIO...]. Exits with 1 at the first failure, and 2 on bad usage. */
#include "model/checker/checker.h"

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr uint64_t short_random_runs = 10000, long_random_runs = 200000;
constexpr unsigned most_plans = 32;

model::plan plans[most_plans];
unsigned plan_count;
const char *program;

const char *verdict(const model::plan &plan, const char *failure) {
    if (!plan.failure)
        return failure;
    if (!failure)
        return "the checker missed the planted fault";
    return strstr(failure, plan.failure) ? nullptr : failure;
}

bool passes(const model::plan &plan, model::search how) {
    char bounds[32];
    if (how.random_runs || how.bound == model::exhaustive)
        (void)snprintf(bounds, sizeof bounds, "%s", how.random_runs ? "random" : "exhaustive");
    else
        (void)snprintf(bounds, sizeof bounds, "preemptions <= %u", how.bound);
    model::outcome found = model::explore(plan, how);
    const char *wrong = verdict(plan, found.failure);
    const char *result = wrong ? "FAILED: " : plan.failure ? "fails as it must" : "ok";
    printf("%-8s %-26s %u threads  %-16s %9" PRIu64 " runs  %s%s\n", program, plan.name,
           plan.threads, bounds, found.runs, result, wrong ? wrong : "");
    (void)fflush(stdout);
    return !wrong;
}

bool passes(const model::plan &plan, bool is_short) {
    return passes(plan, {is_short ? plan.short_bound : plan.long_bound, 0}) &&
           passes(plan, {0, is_short ? short_random_runs : long_random_runs});
}

const model::plan *plan_named(const char *name) {
    for (unsigned i = 0; i < plan_count; i++)
        if (strcmp(plans[i].name, name) == 0)
            return &plans[i];
    (void)fprintf(stderr, "usage: %s [--short] [SCENARIO...]\nscenarios:", program);
    for (unsigned i = 0; i < plan_count; i++)
        (void)fprintf(stderr, " %s", plans[i].name);
    (void)fputc('\n', stderr);
    exit(2);
}

} // namespace

bool model::enrol(const plan &added) noexcept {
    if (plan_count == most_plans || added.threads < 2 || added.threads > most_threads) {
        (void)fprintf(stderr, "%s: a model has up to %u scenarios, of 2 to %u threads\n",
                      added.name, most_plans, most_threads);
        exit(2);
    }
    plans[plan_count++] = added;
    return true;
}

int main(int argc, char **argv) {
    const char *slash = strrchr(argv[0], '/');
    program = slash ? slash + 1 : argv[0];
    bool is_short = argc > 1 && strcmp(argv[1], "--short") == 0;
    int first_name = is_short ? 2 : 1;
    for (int i = first_name; i < argc; i++)
        if (!passes(*plan_named(argv[i]), is_short))
            return 1;
    for (unsigned i = 0; first_name == argc && i < plan_count; i++)
        if (!passes(plans[i], is_short))
            return 1;
    return 0;
}
