/* Measures how much of a pool computes while one tile in ten first waits 20 ms, as for a disk.
 *
 * Each tile spins until its thread has used 1 ms of CPU time. The share is that time, summed over
 * the tiles, divided by the loop's wall time and the pool's threads. So it needs a free core for
 * each thread, and the first row shows what the machine gives. */
#include <pool/pool.h>
#include <pool/trace.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { TILES_PER_THREAD = 500, MAX_TILES_PER_THREAD = 100000, ROUNDS = 3 };
enum { COMPUTE_NS = 1000000, WAIT_NS = 20000000, WAITING_ONE_IN = 10 };

typedef enum waiting { NEVER, UNANNOUNCED, IN_REGION } waiting;
static const char *const row_names[] = {"No waits", "Waits, no regions", "Waits in regions"};

static void require(bool ok, const char *expectation) {
    if (ok)
        return;
    fprintf(stderr, "expected that %s\n", expectation);
    _Exit(1);
}

static double read_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static int run_tile(void *arg, size_t tile, size_t end) {
    (void)end;
    waiting how = *(const waiting *)arg;
    if (how != NEVER && tile % WAITING_ONE_IN == 0) {
        require(how != IN_REGION || lp_blocking_begin() == 0, "the region begins");
        require(nanosleep(&(struct timespec){.tv_nsec = WAIT_NS}, NULL) == 0, "the tile waits");
        require(how != IN_REGION || lp_blocking_end() == 0, "the region ends");
    }
    double until = read_ns(CLOCK_THREAD_CPUTIME_ID) + COMPUTE_NS;
    while (read_ns(CLOCK_THREAD_CPUTIME_ID) < until)
        continue;
    return 0;
}

static int compare(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* Prints the median of the rounds. The first of them pays for starting the spares. */
static void measure(waiting how, size_t tiles_per_thread) {
    lp_pool *pool;
    require(lp_pool_create(NULL, &pool) == 0, "the pool starts");
    int threads = lp_pool_threads(pool);
    size_t tiles = tiles_per_thread * (size_t)threads;
    double ns[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double start = read_ns(CLOCK_MONOTONIC);
        require(lp_for(pool, tiles, run_tile, &how, &(lp_task_options){.grain = 1}) == 0,
                "the loop succeeds");
        ns[round] = read_ns(CLOCK_MONOTONIC) - start;
    }
    qsort(ns, ROUNDS, sizeof *ns, compare);
    lp_counters counters;
    require(lp_pool_counters(pool, &counters) == 0 && lp_pool_destroy(pool) == 0, "the pool ends");
    printf("%-18s %7d %7zu %9.1f %8.1f%% %7llu\n", row_names[how], threads, tiles,
           ns[ROUNDS / 2] * 1e-6, 100.0 * (double)tiles_per_thread * COMPUTE_NS / ns[ROUNDS / 2],
           (unsigned long long)counters.spares);
}

int main(int argc, char **argv) {
    char *end = "";
    long tiles = argc > 1 ? strtol(argv[1], &end, 10) : TILES_PER_THREAD;
    if (argc > 2 || *end || tiles < 1 || tiles > MAX_TILES_PER_THREAD) {
        fprintf(stderr, "Usage: %s [TILES_PER_THREAD], from 1 to %d\n", argv[0],
                MAX_TILES_PER_THREAD);
        return 2;
    }
    printf("Tiles              Threads   Count   Loop ms Computing  Spares\n");
    for (waiting how = NEVER; how <= IN_REGION; how++)
        measure(how, (size_t)tiles);
    return 0;
}
