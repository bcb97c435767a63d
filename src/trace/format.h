/* A recording's layout in memory. */
#pragma once

#include "trace/recording.h"

typedef enum lp__record_type { LP_RECORD_SPAN, LP_RECORD_EDGE, LP_RECORD_TRACK } lp__record_type;

/* Records lie one behind the other, each written by the thread that reserved it. */
typedef struct lp__record_head {
    uint16_t size; /* in bytes; 0 marks the end of the records */
    uint8_t type;  /* lp__record_type */
    uint8_t kind;  /* a span's lp__span_kind */
    uint32_t track;
} lp__record_head;

typedef struct lp__span_record {
    lp__record_head head;
    uint64_t task, start_ns, end_ns; /* end_ns is 0 until the span ends */
    uint64_t units;
    int status;
    char text[]; /* the task's label and its name, each with a NUL */
} lp__span_record;

typedef struct lp__edge_record {
    lp__record_head head;
    uint64_t parent, child;
} lp__edge_record;

typedef struct lp__track_record {
    lp__record_head head;
    char name[];
} lp__track_record;
