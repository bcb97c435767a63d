/* A poll that happens to see a reader finish would order it before a writer whose edge is missing.
 * So with `patient`, queries report nothing new until the program can enqueue no more: each of its
 * threads either polls or sleeps. The kernel tells which sleep. */
#include "sim.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A program may also wait by spinning or napping on a flag of its own, which looks like work. */
#define GIVE_IN_NS 250000000

/* A thread polls if it asks again about the first point that was withheld from it. */
static bool note_question(struct point point) {
    struct patience *state = &sim.patience;
    pid_t thread = gettid();
    for (struct asker *asker = state->askers; asker < state->askers + state->count; asker++)
        if (asker->thread == thread)
            return asker->polls |=
                   asker->point.slot == point.slot && asker->point.number == point.number;
    if (state->count < MAX_ASKERS)
        state->askers[state->count++] = (struct asker){thread, point, false};
    return false;
}

static bool polls(pid_t thread) {
    for (unsigned i = 0; i < sim.patience.count; i++)
        if (sim.patience.askers[i].thread == thread)
            return sim.patience.askers[i].polls;
    return false;
}

/* The file holds "running", or a system call's number and arguments. The main thread's naps and
 * reads count as work, but not those of others, such as a sanitizer's. */
static bool sleeps(pid_t thread) {
    char text[64], *end;
    snprintf(text, sizeof text, "/proc/self/task/%d/syscall", (int)thread);
    FILE *file = fopen(text, "re");
    if (!file || !fgets(text, sizeof text, file))
        *text = 0;
    if (file)
        fclose(file);
    long call = strtol(text, &end, 10);
    if (end == text || call < 0)
        return false;
    return call == SYS_futex ? !is_the_lock(strtoull(end, NULL, 16)) : thread != getpid();
}

static bool all_poll_or_sleep(void) {
    DIR *threads = opendir("/proc/self/task");
    bool all = threads != NULL;
    for (const struct dirent *entry; all && (entry = readdir(threads));) {
        pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        all = thread == 0 || polls(thread) || sleeps(thread);
    }
    if (threads)
        closedir(threads);
    return all;
}

/* It looks twice, since a thread may wake one that it has passed, and then sleep. */
bool program_waits(struct point asked) {
    if (!sim.patience.is_over)
        sim.patience.is_over = now() - sim.enqueued_at > GIVE_IN_NS ||
                               (note_question(asked) && all_poll_or_sleep() && all_poll_or_sleep());
    return sim.patience.is_over;
}
