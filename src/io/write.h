/* The record of a write, and the list of all records.
 *
 * The user's handle is a manual task with no `start`. It always has a cleanup, so completing it
 * under the lock runs nothing. Once the bytes are ready, a write needs no pool to reach the disk:
 * it gets there with no workers, with every worker blocked on the budget, and at exit. */
#pragma once

#include "base/container.h"
#include "base/hash.h"
#include "base/list.h"
#include "io/bytes.h"
#include "io/lock.h"
#include "io/path.h"

typedef enum lp__write_stage {
    LP_WRITE_NEW,     /* its task is not submitted yet, or was refused */
    LP_WRITE_WAITING, /* for its prepare task */
    LP_WRITE_READY,   /* its bytes exist: it waits for its turn, or is being written */
    LP_WRITE_ENDED,   /* written, failed or skipped; its task is completed */
    /* No write: it stands for a run of a plan that has writes. Its `task` is the run, or NULL until
     * that is submitted. Its `path` and `error` are those of its first write that failed. */
    LP_WRITE_RUN
} lp__write_stage;

typedef struct lp__write {
    /* Fixed at submission. */
    lp__path target;
    const char *path; /* its spelling */
    lp_task *task;    /* our own handle */
    uint64_t number;
    uint64_t rank;         /* its place in the order: its number, or its run's */
    struct lp__write *run; /* for a step of a plan; it outlasts the step's task */
    lp_encode_fn *encode;
    lp_cleanup_fn *cleanup;
    void *arg, *arg_copy;
    void *cleanup_arg; /* NULL for `arg` */
    bool durable, make_folders, detached;

    /* The bytes: the user's or ours. An I/O thread takes ours out before it writes them. */
    lp__file_segment buffer;
    lp__bytes copy;

    /* For an encoder that streams. Only the I/O thread that has the write changes `draft`, and the
     * encoder's thread once none has it. */
    lp__draft draft;
    size_t backlog;               /* the memory of what was sent to the draft and is not in it */
    lp__condition draft_progress; /* an I/O thread has let go of the write */

    lp__write_stage stage;
    int status; /* once ended */
    lp__file_error error;
    bool encoder_failed; /* by itself, not through a parent or a cancel */
    lp__list_link in_all;
    lp__list_link in_queue; /* in at most one list of budget.c */
    size_t references;

    /* Until the prepare task has run: handles of the user's parents, for exit to look at. */
    lp_task **parents;
    size_t parent_count;

    /* order.c */
    bool in_chain;
    struct lp__write *earlier, *later; /* the unended writes to this file */
    struct lp__order_key {
        lp__hash_link link;
        struct lp__write *write;
    } by_key[LP_PATH_KEYS];

    /* budget.c */
    size_t charge;
    bool draining;    /* the charge will be lifted without the help of any task */
    bool admitted;    /* its producer need not wait any longer */
    bool held;        /* it is in `held_encoders` */
    lp_task *prepare; /* of an encoder, from its first start; borrowed */

    /* writer.c, while it is being written. */
    bool scheduled; /* it is queued for the I/O threads, or one of them has it */
    lp__list_link in_writer;
    uint64_t progress_ns; /* when it last made progress; 0 while it waits for a reader */
    uint64_t steps;       /* how often it has made progress */
    int stream;           /* the open FIFO or device, or -1 */

    /* flush.c and process.c */
    bool is_over;        /* its task has got to its cleanup */
    bool kept;           /* it failed, and holds a reference for the next flush */
    bool failure_logged; /* set only after the log has it, so that exit cannot lose it */
    bool left_logged;    /* exit has said that it is unfinished */
    bool given_up;       /* exit has waited long enough for it */
    bool overtaken;      /* exit has dropped it for a later write to its path */
} lp__write;

/* The write whose `member` is `link`, or NULL for no link. */
#define LP_WRITE_AT(link, member) ((link) ? LP_CONTAINER(link, lp__write, member) : NULL)

extern struct lp__writes {
    lp__list all;       /* those with references, in the order of submission */
    uint64_t submitted; /* the last number given out */
    size_t kept;        /* failures that await a flush */
    bool exit_has_begun;
    bool exit_has_passed; /* its last pass has begun, so none is left for a new write */
} lp__writes;

/* Both without the lock. The first also frees the array. */
void lp__release_all(lp_task **tasks, size_t count);
void lp__write_free(lp__write *write);

/* Without the lock. It does nothing if there is no draft. */
void lp__write_close_draft(lp__write *write);

/* The last reference frees the write, and drops the lock meanwhile. */
void lp__write_release(lp__write *write);

/* Calls `visit`, which may drop the lock, for each write with a number up to `last`, in order. */
void lp__writes_visit(uint64_t last, void (*visit)(lp__write *, void *), void *arg);

/* Says why an ended write failed. */
#define LP_WRITE_MESSAGE_SIZE 8192
void lp__write_describe(const lp__write *write, int status, char *message);

/* Logs a failure once, or twice if exit races with the cleanup. It drops the lock meanwhile. */
void lp__write_log_failure(lp__write *write, int status);

/* Whether all have finished with status 0. It needs no lock. */
bool lp__all_succeeded(lp_task *const *tasks, size_t count);
