/* Holds threads at the LP_PAUSE points of a test build, and at random instructions. */
#ifndef STRESS_PAUSE_H
#define STRESS_PAUSE_H

#include "stress/base.h"

#include <stdio.h>

#define MAX_HOT_POINTS 6

typedef enum pause_style { PAUSE_SPIN, PAUSE_YIELD, PAUSE_SLEEP, PAUSE_MIXED } pause_style;

typedef struct pause_schedule {
    uint64_t seed;
    unsigned hot_count;
    struct {
        unsigned point;  /* taken modulo the number of points */
        unsigned rarity; /* pause at one visit in 2^rarity, at most 15 */
        pause_style style;
    } hot[MAX_HOT_POINTS];
    unsigned thrift; /* each hot point holds threads for at most 1/thrift of the time; not 0 */
    bool noise;      /* now and then, also yield at any point */
    bool signals;    /* also pause in SIGPROF; not under ThreadSanitizer, which defers signals */
} pause_schedule;

pause_schedule pause_pick(rng *random);

/* Replaces the schedule. Threads may be running. */
void pause_apply(const pause_schedule *schedule);

/* Tells how many pauses there were, and names the points that no thread reached. With `each`, it
 * lists every point with its pauses. */
void pause_report(FILE *out, bool each);

/* Names the hot points of the current schedule. */
void pause_describe(FILE *out);

#endif
