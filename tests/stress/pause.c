#include "stress/pause.h"

#include "base/atomic.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The build collects the names from the source, so a seed picks the same points in every run. */
static const char *const names[] = {
#ifdef PAUSE_POINTS
#include PAUSE_POINTS
#else
    "stress.callback",
#endif
};
#define POINTS COUNT_OF(names)

/* A point may run this far ahead of its share of the time, so that pauses can overlap. */
#define CREDIT_NS 2000000u
#define HOT 0x100u

typedef struct point {
    _Alignas(LP_CACHE_LINE) atomic_uint setting; /* 0, or HOT | style << 4 | rarity */
    atomic_bool reached;
    _Atomic uint64_t paid_until;
    _Atomic uint64_t pauses;
} point;

static point points[POINTS];
static point anywhere; /* the account of the noise */
static point in_signal;

/* Written by pause_apply. */
static _Atomic uint64_t seed;
static atomic_uint thrift;
static atomic_bool noise, signals;

static _Thread_local rng dice;
static _Thread_local int visits_to_disturbance;

/* ---- From a literal to its point ---- */

static point *search(const char *name) {
    for (size_t i = 0; i < POINTS; i++)
        if (strcmp(names[i], name) == 0)
            return &points[i];
    fail("harness", "the build did not find the pause point \"%s\" in the source", name);
}

/* A hash table by address. The first thread to come fills an entry, which then never changes. */
static struct entry {
    _Atomic(const char *) name;
    _Atomic(point *) point;
} table[1 << 12];

static size_t place_of(const char *name) {
    return (uintptr_t)name * 0x9e3779b97f4a7c15u >> (64 - 12);
}

static point *find(const char *name) {
    for (size_t i = place_of(name);; i++) {
        size_t at = i % COUNT_OF(table);
        const char *held = peek(&table[at].name);
        if (held == name) {
            point *found = peek(&table[at].point);
            return found ? found : search(name);
        }
        if (!held) {
            point *found = search(name);
            if (atomic_compare_exchange_strong_explicit(&table[at].name, &held, name,
                                                        memory_order_relaxed, memory_order_relaxed))
                poke(&table[at].point, found);
            return found;
        }
    }
}

/* ---- Pausing ---- */

/* Charges a pause to the point, unless it has used up its share of the time. Without this limit,
 * one busy point would leave the round no time for tasks. */
static bool afford(point *at, uint64_t cost_ns) {
    uint64_t now = now_ns(), paid = peek(&at->paid_until);
    if (paid > now + CREDIT_NS)
        return false;
    poke(&at->paid_until, (paid > now ? paid : now) + cost_ns * peek(&thrift));
    return true;
}

/* On a busy machine a yield can last a whole time slice, so it also pays afterwards. */
static void yield(point *at) {
    uint64_t start = now_ns();
    sched_yield();
    uint64_t took = now_ns() - start;
    bump(&at->paid_until, (took < CREDIT_NS ? took : CREDIT_NS) * peek(&thrift));
}

static void hold(point *at, pause_style style) {
    if (style == PAUSE_MIXED)
        style = (pause_style)rng_range(&dice, PAUSE_SPIN, PAUSE_SLEEP);
    uint64_t length = style == PAUSE_SPIN ? rng_spread(&dice, 30000) : rng_spread(&dice, 1000000);
    uint64_t cost = style == PAUSE_SPIN    ? length + 200
                    : style == PAUSE_YIELD ? 5000
                                           : length + 60000;
    if (!afford(at, cost))
        return;
    bump(&at->pauses, 1);
    if (style == PAUSE_SPIN)
        spin_ns(length);
    else if (style == PAUSE_YIELD)
        yield(at);
    else
        sleep_ns(length + 1);
}

static void on_sigprof(int signal_number) {
    (void)signal_number;
    int saved = errno;
    uint64_t luck = scramble(now_ns());
    bump(&in_signal.pauses, 1);
    if (luck & 1)
        spin_ns((luck >> 1) % 20000);
    else
        sleep_ns((luck >> 1) % 100000);
    errno = saved;
}

/* Aims one SIGPROF at the caller, a few microseconds from now. Only a thread that is making
 * progress gets here, so no signal wakes a pool that has lost a wake-up. There is one timer at a
 * time; the system calls are raw because the kernel's timer ids fit an atomic. */
static void arm_signal(void) {
    static atomic_int armed = -1;
    if (!afford(&in_signal, 60000))
        return;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGPROF};
    event._sigev_un._tid = (pid_t)syscall(SYS_gettid);
    struct itimerspec once = {.it_value = {0, rng_range(&dice, 2000, 30000)}};
    int timer;
    if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) != 0)
        return;
    syscall(SYS_timer_settime, timer, 0, &once, NULL);
    int previous = swap(&armed, timer);
    if (previous >= 0)
        syscall(SYS_timer_delete, previous);
}

static void disturb(void) {
    if (peek(&noise) && rng_one_in(&dice, 4))
        hold(&anywhere, PAUSE_YIELD);
    if (!UNDER_TSAN && peek(&signals))
        arm_signal();
}

static __attribute__((noinline)) void consider(const char *name) {
    static atomic_uint threads;
    int saved = errno;
    point *at = find(name);
    if (!peek(&at->reached))
        poke(&at->reached, true);
    if (!dice.state)
        dice.state = scramble(peek(&seed) + bump(&threads, 1));
    unsigned setting = peek(&at->setting);
    if (setting && rng_next(&dice) % (1u << (setting & 15)) == 0)
        hold(at, (pause_style)(setting >> 4 & 3));
    if (visits_to_disturbance <= 0) {
        visits_to_disturbance = (int)rng_range(&dice, 1, 512);
        disturb();
    }
    errno = saved;
}

/* The hook. Nearly every visit is to a known, cold point, and ends here. */
static void visit(const char *name) {
    struct entry *entry = &table[place_of(name)];
    point *at = peek(&entry->name) == name ? peek(&entry->point) : NULL;
    if (--visits_to_disturbance <= 0 || !at || peek(&at->setting))
        consider(name);
}

/* ---- Schedules ---- */

static void install(void) {
    struct sigaction action = {.sa_handler = on_sigprof, .sa_flags = SA_RESTART};
    if (!UNDER_TSAN)
        sigaction(SIGPROF, &action, NULL);
    poke(&lp__pause_hook, visit);
}

pause_schedule pause_pick(rng *random) {
    pause_schedule schedule = {.seed = rng_next(random)};
    schedule.hot_count = rng_range(random, 0, MAX_HOT_POINTS);
    for (unsigned i = 0; i < schedule.hot_count; i++) {
        schedule.hot[i].point = rng_range(random, 0, POINTS - 1);
        schedule.hot[i].rarity = rng_spread(random, 7);
        schedule.hot[i].style = (pause_style)rng_range(random, PAUSE_SPIN, PAUSE_MIXED);
    }
    schedule.thrift = (schedule.hot_count + 2) << rng_range(random, 1, 4);
    schedule.noise = rng_one_in(random, 2);
    schedule.signals = rng_one_in(random, 2);
    return schedule;
}

void pause_apply(const pause_schedule *schedule) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    poke(&seed, schedule->seed);
    poke(&thrift, schedule->thrift);
    poke(&noise, schedule->noise);
    poke(&signals, schedule->signals);
    dice.state = 0;
    for (size_t i = 0; i < POINTS; i++) {
        poke(&points[i].setting, 0);
        poke(&points[i].paid_until, 0);
    }
    for (unsigned i = 0; i < schedule->hot_count; i++)
        poke(&points[schedule->hot[i].point % POINTS].setting,
             HOT | (unsigned)schedule->hot[i].style << 4 | schedule->hot[i].rarity);
    pthread_once(&once, install);
}

/* ---- Reports ---- */

void pause_report(FILE *out, bool each) {
    size_t reached = 0, paused = 0;
    uint64_t pauses = peek(&anywhere.pauses);
    for (size_t i = 0; i < POINTS; i++) {
        uint64_t here = peek(&points[i].pauses);
        reached += peek(&points[i].reached);
        paused += here != 0;
        pauses += here;
        if (each && peek(&points[i].reached))
            fprintf(out, "  %-36s %12" PRIu64 " pauses\n", names[i], here);
    }
    fprintf(out, "pause points: %zu of %zu reached, %zu paused at; ", reached, POINTS, paused);
    fprintf(out, "%" PRIu64 " pauses there, %" PRIu64 " in SIGPROF\n", pauses,
            peek(&in_signal.pauses));
    if (reached == POINTS)
        return;
    fputs("not reached:", out);
    for (size_t i = 0; i < POINTS; i++)
        if (!peek(&points[i].reached))
            fprintf(out, " %s", names[i]);
    fputc('\n', out);
}

void pause_describe(FILE *out) {
    fputs("hot pause points:", out);
    for (size_t i = 0; i < POINTS; i++)
        if (peek(&points[i].setting))
            fprintf(out, " %s", names[i]);
    fputc('\n', out);
}
