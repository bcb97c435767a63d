/* The calls between the files of this folder. */
#ifndef LP_POOL_TRACE_PARTS_H
#define LP_POOL_TRACE_PARTS_H

#include <pool/trace.h>

#include "pool/task.h"

/* ---- track.c ---- */

extern lp__roster lp__tracked;

/* 0 if the task is NULL or not tracked. */
uint64_t lp__task_number(lp_task *task);

/* ---- events.c: the recording ---- */

typedef enum lp__record_type { LP_RECORD_SPAN, LP_RECORD_EDGE, LP_RECORD_TRACK } lp__record_type;

/* Records lie one behind the other, each written by the thread that reserved it. */
typedef struct lp__record_head {
    uint16_t size; /* 0 past the last */
    uint8_t type;  /* lp__record_type */
    uint8_t kind;  /* a span's lp__span_kind */
    uint32_t track;
} lp__record_head;

typedef struct lp__span_record {
    lp__record_head head;
    uint64_t task, start_ns, end_ns; /* the end is 0 while it lasts */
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

typedef struct lp__recording {
    char *bytes;
    size_t size;
    uint64_t start_ns, end_ns, dropped;
} lp__recording;

/* Under the control lock. The caller of the second unmaps the bytes. */
bool lp__recording_open(size_t size);
lp__recording lp__recording_close(void);
void lp__recording_forked(void);

/* These do nothing without a recording. A NULL `track` is the calling thread's, and the end of a
 * span may be left for lp__record_span_end. `task` may be NULL. */
void lp__record_span(lp__span *span, lp__track *track, lp_task *task, lp__span_kind kind,
                     uint64_t start_ns, uint64_t end_ns);
void lp__record_span_end(const lp__span *span, uint64_t units);
void lp__record_edge(uint64_t parent, uint64_t child);

/* The system's number for the calling thread. */
uint32_t lp__own_thread_id(void);

/* ---- json.c ---- */

/* Returns 0 or an errno. */
int lp__json_write(int file, const lp__recording *recording);

/* ---- dump.c ---- */

/* Logs the first lines of a text dump. */
void lp__dump_to_log(void);

/* ---- stall.c ---- */

/* Under the control lock. */
void lp__stall_set(uint64_t seconds);

/* After a task has been added to lp__tracked. */
void lp__stall_notice_task(void);
void lp__stall_forked(void);

/* ---- escape.c ---- */

typedef enum lp__syntax { LP_SYNTAX_TEXT, LP_SYNTAX_DOT, LP_SYNTAX_JSON } lp__syntax;

#define LP_ESCAPED_SIZE(length) (6 * (length) + 1)

/* Makes any bytes fit to stand between double quotes, as UTF-8 without control characters. Returns
 * `out`. */
const char *lp__escape(char *out, const char *text, lp__syntax syntax);

#endif
