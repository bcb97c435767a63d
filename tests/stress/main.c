/* The stress harness. The rounds run in a child process, so that however it dies (a failed check,
 * a sanitizer, a crash), the parent can tell how to rerun the round. */
#include "stress/options.h"
#include "stress/watchdog.h"

#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Written by the child before each round, and read by the parent after the child's end. */
typedef struct current_round {
    uint64_t seed;
    const scenario *scenario;
    unsigned threads;
    bool all_done;
} current_round;

typedef struct tally {
    uint64_t rounds, tasks, ns;
} tally;

/* Mostly up to twice the CPUs, where threads truly run at once, and now and then far more. */
static unsigned vary_threads(rng *random) {
    cpu_set_t allowed;
    int cpus = sched_getaffinity(0, sizeof allowed, &allowed) ? MAX_THREADS : CPU_COUNT(&allowed);
    const struct {
        unsigned percentile, most;
    } mix[] = {{30, 4}, {70, 2 * (unsigned)cpus}, {92, 12}, {99, 48}, {100, MAX_THREADS}};
    size_t row = 0;
    for (unsigned roll = rng_range(random, 0, 99); roll >= mix[row].percentile;)
        row++;
    unsigned most = mix[row].most;
    return rng_range(random, 1, most < MAX_THREADS ? most : MAX_THREADS);
}

/* One for each thread, any number up to twice that, or with 0 the machine's own. */
static unsigned vary_cpus(unsigned threads, rng *random) {
    const unsigned choices[] = {threads, threads, rng_range(random, 1, 2 * threads), 0};
    return choices[rng_range(random, 0, COUNT_OF(choices) - 1)];
}

static uint64_t run_round(const options *given, uint64_t seed, const scenario *chosen,
                          current_round *current) {
    rng random = {scramble(seed)};
    unsigned varied = vary_threads(&random);
    *current = (current_round){.seed = seed, .scenario = chosen};
    current->threads = given->threads ? (unsigned)given->threads : varied;
    pause_schedule pauses = pause_pick(&random);
    unsigned cpus = vary_cpus(current->threads, &random);
    round_begin(&pauses, rng_one_in(&random, 2), given->cpus ? (unsigned)given->cpus : cpus);
    chosen->run(current->threads, &random);
    return round_end();
}

static bool limit_reached(const options *given, const tally *total) {
    return (given->seconds && total->ns / 1000000000u >= given->seconds) ||
           (given->rounds && total->rounds >= given->rounds) ||
           (given->tasks && total->tasks >= given->tasks);
}

static void print_tally(const char *label, const tally *sum, const char *end) {
    double seconds = (double)sum->ns / 1e9;
    printf("%-10s %8.1f s %9" PRIu64 " rounds %13" PRIu64 " tasks %10.0f tasks/s%s", label, seconds,
           sum->rounds, sum->tasks, sum->ns ? (double)sum->tasks / seconds : 0.0, end);
    fflush(stdout);
}

static void run_rounds(const options *given, current_round *current) {
    bool terminal = isatty(STDOUT_FILENO);
    uint64_t start = now_ns(), interval = terminal ? 500000000u : 10000000000u, shown = 0;
    tally total = {0}, each[MAX_SCENARIOS] = {0};
    watchdog_start((unsigned)given->patience);
    while (!limit_reached(given, &total)) {
        size_t turn = total.rounds % given->chosen_count;
        uint64_t seed = given->seed + (given->repeat ? 0 : total.rounds);
        uint64_t tasks = run_round(given, seed, given->chosen[turn], current);
        uint64_t took = now_ns() - start - total.ns;
        each[turn] = (tally){each[turn].rounds + 1, each[turn].tasks + tasks, each[turn].ns + took};
        total = (tally){total.rounds + 1, total.tasks + tasks, total.ns + took};
        if (total.ns - shown >= interval) {
            shown = total.ns;
            print_tally("so far", &total, terminal ? "\r" : "\n");
        }
    }
    watchdog_stop();
    for (size_t i = 0; i < given->chosen_count; i++)
        print_tally(given->chosen[i]->name, &each[i], "\n");
    print_tally("total", &total, "\n");
    pause_report(stdout, given->points);
    current->all_done = true;
}

static void print_quoted(const char *word) {
    const char *plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-+";
    const char *quote = word[strspn(word, plain)] ? "'" : "";
    fputs(quote, stderr);
    for (; *word; word++) {
        if (*word == '\'')
            fputs("'\\'", stderr);
        fputc(*word, stderr);
    }
    fputs(quote, stderr);
}

static void report_failure(char **argv, const options *given, const current_round *current,
                           int status) {
    if (WIFSIGNALED(status))
        fprintf(stderr, "\nstress: FAILED (%s)", strsignal(WTERMSIG(status)));
    else
        fprintf(stderr, "\nstress: FAILED (exit status %d)", WEXITSTATUS(status));
    if (current->all_done || !current->scenario) {
        fputs(" outside any round. To run it all again:\n  ", stderr);
        for (; *argv; argv++) {
            print_quoted(*argv);
            fputc(' ', stderr);
        }
        fprintf(stderr, "--seed %" PRIu64 "\n", given->seed);
        return;
    }
    fputs(". The seed fixes the work and the pause points but not the timing,\n"
          "so this repeats the round until it fails again:\n  ",
          stderr);
    print_quoted(argv[0]);
    fprintf(stderr, " --scenario %s --threads %u --seed %" PRIu64 " --repeat",
            current->scenario->name, current->threads, current->seed);
    if (given->cpus)
        fprintf(stderr, " --cpus %" PRIu64, given->cpus);
    fputc('\n', stderr);
}

int main(int argc, char **argv) {
    options given = options_parse(argc, argv);
    printf("stress: seed %" PRIu64 "\n", given.seed);
    fflush(stdout);
    current_round *current =
        mmap(NULL, sizeof *current, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    signal(SIGCHLD, SIG_DFL);
    pid_t parent = getpid(), child = current == MAP_FAILED ? -1 : fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        /* Short sleeps would otherwise all last 50 microseconds more. */
        prctl(PR_SET_TIMERSLACK, 5000);
        if (getppid() == parent)
            run_rounds(&given, current);
        return 0;
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0) {
        fprintf(stderr, "stress: cannot run the rounds: %s\n", strerror(errno));
        return 1;
    }
    if (status != 0 || !current->all_done) {
        report_failure(argv, &given, current, status);
        return 1;
    }
    puts("stress: passed");
    return 0;
}
