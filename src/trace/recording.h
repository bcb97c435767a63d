/* The recording: one mapping, from which threads reserve records until it is full. Recording takes
 * no lock and runs no user code, and does nothing while no recording is open. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct lp__recording {
    char *bytes; /* records, as format.h lays them out */
    size_t size;
    uint64_t start_ns, end_ns, dropped;
} lp__recording;

typedef enum lp__span_kind {
    LP_SPAN_TASK,
    LP_SPAN_LOOP,    /* one thread's part of a loop */
    LP_SPAN_JOIN,    /* a stolen half of a join; it has no task */
    LP_SPAN_START,   /* a manual task's start callback */
    LP_SPAN_CLEANUP, /* a task's cleanup callback */
    LP_SPAN_END,     /* the moment at which a task with no work to show finished */
    LP_SPAN_IO,
    LP_SPAN_GPU
} lp__span_kind;

/* A GPU stream's track. Its owner zeroes it and sets `name`; one thread at a time may use it. */
typedef struct lp__trace_track {
    uint32_t id;
    unsigned named_in; /* the generation of the last recording that was given its name */
    char name[56];
} lp__trace_track;

typedef struct lp__span_facts {
    lp__trace_track *track; /* NULL for the calling thread's */
    lp__span_kind kind;
    const char *label, *name;
    uint64_t task; /* its number, or 0 */
    int status;
    uint64_t start_ns; /* 0 for now */
    uint64_t end_ns;   /* 0 if lp__record_span_end will give it */
} lp__span_facts;

/* A span that still needs its end, which it gets only if the same recording is still open. */
typedef struct lp__open_span {
    struct lp__span_record *record;
    unsigned generation;
} lp__open_span;

lp__open_span lp__record_span(const lp__span_facts *facts);
void lp__record_span_end(lp__open_span span, uint64_t units, int status);
void lp__record_edge(uint64_t parent, uint64_t child);

/* Under the control lock. Whoever closes a recording unmaps its bytes. */
bool lp__recording_open(size_t size);
lp__recording lp__recording_close(void);
void lp__recording_forked(void);

/* The system's number for the calling thread. */
uint32_t lp__own_thread_id(void);
