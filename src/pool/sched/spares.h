/* A pool's spare threads: summoning one, parking it, and stopping them all. pool/spare.c has what a
 * spare does once it has been summoned. */
#pragma once

#include "base/atomic.h"
#include "base/list.h"

#include <pool/pool.h>
#include <pthread.h>

typedef enum lp__spare_job {
    LP_SPARE_PARKED,
    LP_SPARE_WORK,
    LP_SPARE_RESCUE,
    LP_SPARE_END
} lp__spare_job;

/* On a parked spare's stack. */
typedef struct lp__parking {
    lp__list_link link;
    pthread_t thread;        /* the spare, before it parks */
    LP_ATOMIC(uint32_t) job; /* a futex; written under the lock */
} lp__parking;

typedef struct lp__spares {
    /* Fixed from the pool's creation to its destruction. */
    int option; /* lp_pool_options.spares */
    bool rescues;
    void *(*main)(void *pool);

    LP_ATOMIC(uint64_t) started; /* for lp_pool_counters; under the lock */

    /* Threads in lp__background_pause; each of them. It is also the futex on which they sleep. */
    LP_ATOMIC(uint32_t) paused_loops;

    pthread_mutex_t lock; /* for the rest; nothing else is locked beneath it */
    lp__list parked;
    LP_ATOMIC(uint32_t) threads; /* a futex for lp__spares_stop */
    unsigned new_rescuers;       /* threads that were started for that, and have yet to ask */
    uint64_t numbers[LP_MAX_SPARES / 64 + 1]; /* that are in use */
} lp__spares;

/* While the pool has no spare, or in a forked child. */
void lp__spares_reset(lp_pool *pool);

/* Whether a vacancy could be filled now. */
bool lp__spares_available(lp_pool *pool);

/* After a push that found no worker. False if no spare is coming for it. */
bool lp__spares_summon(lp_pool *pool);

/* Lets the next push that finds no worker summon a rescuer. */
void lp__spares_arm_rescue(lp_pool *pool);

/* Returns once every spare of a pool that is stopping has left. */
void lp__spares_stop(lp_pool *pool);

/* ---- For a spare, in this order ---- */

/* Returns its first job, and a number that no other spare has. */
lp__spare_job lp__spare_arrive(lp_pool *pool, unsigned *number);

/* After each job, before it checks for work once more. */
void lp__spare_park(lp_pool *pool, lp__parking *parking, lp__spare_job done);

/* Returns the next job, which is LP_SPARE_END if none has come for a while. */
lp__spare_job lp__spare_await_job(lp_pool *pool, lp__parking *parking);
void lp__spare_depart(lp_pool *pool, unsigned number);
