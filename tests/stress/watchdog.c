/* On a loaded machine, time without progress proves nothing: the threads may be waiting for a CPU.
 * So the patience runs out only while every thread sleeps (a deadlock or a lost wake-up), or once
 * the process has also burnt that much CPU time (a livelock). Time is counted in ticks, so that a
 * stopped process loses none. */
#include "stress/watchdog.h"

#include "stress/oracle.h"
#include "stress/pause.h"

#include <dirent.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

#define TICKS_PER_S 20

static atomic_bool fed, stopping;
static unsigned patience_ticks;
static pthread_t thread;

void watchdog_feed(void) {
    if (!peek(&fed))
        poke(&fed, true);
}

static bool thread_is_busy(const char *id) {
    char path[300], line[256];
    snprintf(path, sizeof path, "/proc/self/task/%s/stat", id);
    FILE *file = fopen(path, "r");
    if (!file)
        return false;
    const char *end_of_name = fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    return end_of_name && (end_of_name[2] == 'R' || end_of_name[2] == 'D');
}

static bool others_sleep(void) {
    DIR *threads = opendir("/proc/self/task");
    if (!threads)
        return true;
    unsigned busy = 0;
    for (struct dirent *entry; busy < 2 && (entry = readdir(threads));)
        busy += entry->d_name[0] != '.' && thread_is_busy(entry->d_name);
    closedir(threads);
    return busy < 2;
}

static _Noreturn void bark(const char *why) {
    oracle_dump(stderr);
    pause_describe(stderr);
    fail("hang", "no progress for %u s, %s", patience_ticks / TICKS_PER_S, why);
}

static void *keep_watch(void *unused) {
    unsigned stalled = 0, asleep = 0;
    clock_t cpu_at_progress = clock();
    while (!peek(&stopping)) {
        sleep_ns(1000000000u / TICKS_PER_S);
        if (swap(&fed, false)) {
            stalled = asleep = 0;
            cpu_at_progress = clock();
            continue;
        }
        stalled++;
        asleep += others_sleep();
        clock_t burnt = (clock() - cpu_at_progress) / (CLOCKS_PER_SEC / TICKS_PER_S);
        if (asleep >= patience_ticks)
            bark("with every thread asleep");
        if (stalled >= patience_ticks && burnt >= (clock_t)patience_ticks)
            bark("with threads spinning");
    }
    return unused;
}

void watchdog_start(unsigned patience_s) {
    patience_ticks = patience_s * TICKS_PER_S;
    REQUIRE(pthread_create(&thread, NULL, keep_watch, NULL) == 0, "harness",
            "cannot start the watchdog");
}

void watchdog_stop(void) {
    poke(&stopping, true);
    pthread_join(thread, NULL);
}
