/* A round creates its pools and threads, runs one scenario or program, destroys everything and is
 * audited. Only one runs at a time. */
#ifndef STRESS_ROUND_H
#define STRESS_ROUND_H

#include "stress/pause.h"
#include "stress/probe.h"

#include <pthread.h>

#define MAX_THREADS 256

typedef struct slot_cell {
    _Alignas(64) _Atomic(probe *) holder;
    uint64_t scratch; /* plain: written by whichever thread has the slot */
} slot_cell;

/* Written by the thread that opens the pool, except where noted. */
struct test_pool {
    lp_pool *pool;
    slot_cell *cells; /* NULL: tasks do not ask for their slot, since asking can change things */
    int slots, most_spares;
    atomic_int spares_at_work; /* each of them */
    unsigned id, threads;
    bool no_workers;
    bool destroyed, destroyed_busy; /* written by the thread that destroys it */
};

typedef struct pool_plan {
    unsigned threads;
    unsigned slots; /* 0: the default */
    int spares;     /* likewise */
    bool no_workers, use_default, check_slots, pin, flush_to_zero, rescue;
} pool_plan;

/* `trim`: a thread keeps returning unused record blocks to the system. The round's pools believe in
 * `cpus` CPUs, or with 0 in those that there are. */
void round_begin(const pause_schedule *pauses, bool trim, unsigned cpus);

/* Lets the pools finish, destroys them and runs the audit. Returns the number of tasks. */
size_t round_end(void);

/* A plan for a pool with workers, and with its harmless options set at random. */
pool_plan pool_vary(unsigned threads, rng *random);

/* At most one pool of a round may be the default one. A task must destroy the pools it opens. */
test_pool *pool_open(const pool_plan *plan);
void pool_wait(test_pool *pool);

/* Destroys it without waiting first. Only its own tasks may still submit to it. */
void pool_destroy_busy(test_pool *pool);

/* Resizes it, to no more than its slots allow. */
void pool_resize(test_pool *pool, unsigned threads);

/* Runs `work` on `count` threads at once, the caller among them, each with its own random numbers.
 */
typedef void team_fn(void *shared, unsigned member, rng *random);
void run_team(unsigned count, team_fn *work, void *shared, rng *random);

pthread_t start_thread(void *(*run)(void *), void *arg);

/* A task has submitted to a pool other than its own. */
void round_note_crossing(void);

void round_describe(FILE *out);

#endif
