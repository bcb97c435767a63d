/* File writes: the state that the files of src/io/ share. docs/files.md explains the protocols.
 *
 * A write is up to two tasks. The user's handle is a manual task with no `start`, which the I/O
 * side completes. Unless the bytes are ready at submission, it has a *gate* as its parent: a task
 * that follows the user's parents, runs the encoder if there is one, and declares the bytes ready.
 * From then on the write needs nothing from any pool to reach the disk, so it gets there with no
 * workers, with every worker blocked on the budget, and at exit.
 *
 * One mutex guards everything here, unless a comment says otherwise. It is never held across a
 * file system call, a callback, the log or lp_release. The user's task always has a cleanup, so
 * completing it runs nothing. */
#pragma once

#include <pool/io.h>

#include "base/atomic.h"
#include "base/list.h"
#include "io/file.h"

#include <pthread.h>

#define LP_MILLISECOND UINT64_C(1000000)

/* Bytes that the library holds. One thread has them at a time, so they need no lock. */
struct lp_output {
    lp__file_piece *first, *last;
    size_t size;
    size_t room; /* unused bytes at the end of `last` */
    int status;  /* the first error */
};

typedef enum lp__write_stage {
    LP_WRITE_NEW,     /* its task is not submitted yet, or was refused */
    LP_WRITE_WAITING, /* for its gate */
    LP_WRITE_READY,   /* its bytes exist: it waits for its turn, or is being written */
    LP_WRITE_ENDED    /* written, failed or skipped; its task is completed */
} lp__write_stage;

typedef struct lp__write {
    /* Fixed at submission. */
    char *path;
    lp_task *task; /* our own handle */
    uint64_t number;
    lp_encode_fn *encode;
    lp_cleanup_fn *cleanup;
    void *arg;
    void *arg_copy;
    void *cleanup_arg; /* NULL for `arg` */
    bool durable, make_folders, detached;

    /* The bytes: the user's or ours. They belong to the I/O thread while it writes them. */
    lp__file_piece buffer;
    lp_output copy;

    lp__write_stage stage;
    int status; /* once ended */
    lp__file_error error;
    lp__list_link in_all;
    lp__list_link in_line; /* in at most one of the other lists of lp__io */
    size_t pins;           /* it leaves `all` and frees its parts when the last one goes */

    /* Until the gate has run: handles of the user's parents, for exit to look at. */
    lp_task **parents;
    size_t parent_count;

    /* order.c */
    struct lp__write *earlier, *later; /* the unended writes to this path */
    struct lp__write *same_bucket;
    size_t hash;

    /* budget.c */
    size_t charge;
    bool draining; /* the charge will be lifted without the help of any task */
    bool admitted; /* its producer need not wait any longer */
    bool held;     /* it is in `held_encoders` */
    lp_task *gate; /* of an encoder, from its first start; borrowed */

    /* threads.c, while it is being written. */
    uint64_t moved_ns; /* when it last made progress; 0 while it waits for a reader */
    int stream;        /* the open FIFO or device, or -1 */

    /* finish.c and process.c */
    bool kept;           /* a failure that is pinned for the next flush */
    bool failure_logged; /* set only after the line is out, so that exit cannot lose it */
    bool left_logged;    /* exit has said that it is unfinished */
    bool given_up;       /* exit has waited long enough for it */
    bool overtaken;      /* exit has dropped it for a later write to its path */
} lp__write;

/* Something to sleep on. It is a futex because that needs no set-up, and none after a fork. */
typedef struct lp__event {
    LP_ATOMIC(uint32_t) count;
    unsigned sleepers;
} lp__event;

/* All zero at first, and again in a forked child. */
typedef struct lp__io_state {
    lp__list all; /* in the order of submission */
    uint64_t submitted;
    size_t unended;
    size_t kept;

    /* order.c: a hash table of the last unended write to each path. */
    lp__write **buckets;
    size_t bucket_count, paths;

    /* budget.c */
    size_t charged, draining; /* sums of charges */
    size_t last_encoded;      /* the size expected of the next encoder */
    lp__list producers, held_encoders, running_encoders;
    lp__write *granted; /* the one encoder that may start whatever the budget says */
    uint64_t next_sweep_ns;
    lp__event admission;

    /* threads.c */
    lp__list queue, busy;
    size_t threads;
    lp__event work;

    /* process.c */
    uint64_t exit_horizon;  /* exit waits for the writes with a number up to this; 0 before exit */
    uint64_t exit_moved_ns; /* when one of those last made progress */
} lp__io_state;

extern lp__io_state lp__io;
extern lp_io_options lp__io_options; /* with the defaults filled in */

static inline lp__write *lp__write_in_all(lp__list_link *link) {
    return link ? (lp__write *)(void *)((char *)link - offsetof(lp__write, in_all)) : NULL;
}

static inline lp__write *lp__write_in_line(lp__list_link *link) {
    return link ? (lp__write *)(void *)((char *)link - offsetof(lp__write, in_line)) : NULL;
}

/* ---- process.c: the lock, fork and exit ---- */

/* Comes before the first use of the lock. */
int lp__io_prepare(void);
void lp__io_lock(void);
void lp__io_unlock(void);

/* Drops the lock meanwhile, and may return for no reason. */
void lp__event_sleep(lp__event *event, uint64_t deadline_ns);
void lp__event_wake(lp__event *event);

/* ---- bytes.c: call these without the lock ---- */

/* `reuse` keeps some memory for later outputs, until lp__output_trim. */
void lp__output_free(lp_output *output, bool reuse);
void lp__output_trim(void);

/* ---- submit.c ---- */

/* Whether all have finished with status 0. It needs no lock. */
bool lp__all_succeeded(lp_task *const *tasks, size_t count);

/* Both without the lock. The first also frees the array. */
void lp__release_all(lp_task **tasks, size_t count);
void lp__write_free(lp__write *write);

/* The write that a task stands for, or NULL. What it points to may have been freed. */
const lp__write *lp__write_of(lp_task *task);

/* ---- gate.c ---- */

/* Submits the gate of a new write. */
int lp__gate_submit(lp_pool *pool, lp__write *write, const lp_write_options *options,
                    lp_task **out);

/* ---- order.c: the stages of a write ---- */

/* Sets `earlier` for a new write, which must enter before the lock is dropped, or never. */
int lp__order_prepare(lp__write *write);
void lp__write_enter(lp__write *write);
void lp__write_ready(lp__write *write);
void lp__write_end(lp__write *write, int status);

/* ---- budget.c ---- */

/* Charges a new write for its `buffer`, once there is room. It may drop the lock. */
int lp__budget_admit(lp__write *write, bool no_block);
void lp__budget_set_draining(lp__write *write, bool draining);
void lp__budget_lift(lp__write *write);

/* Lets those go on who can. It follows anything that may have made room. */
void lp__budget_share(void);

/* Whether the encoder may run now. If not, its gate is restarted later. */
bool lp__encoder_begin(lp__write *write, lp_task *gate);
void lp__encoder_done(lp__write *write, size_t size);

/* Restarts the write's encoder if it is held and need not be. */
void lp__encoder_review(lp__write *write);

/* Looks after the encoders if that is due. Returns when it is next due, or LP_FOREVER. */
uint64_t lp__encoders_sweep(uint64_t now_ns);

/* ---- threads.c ---- */

/* Makes sure of one I/O thread, which stays while any write is unended. */
int lp__threads_require(void);

/* Has an idle thread look at the queue and the encoders, starting one if need be. */
void lp__threads_alert(void);

/* ---- finish.c ---- */

/* The cleanup of the user's task. */
lp_cleanup_fn lp__write_finish;

/* Says why an ended write failed. */
#define LP_WRITE_MESSAGE_SIZE 8192
void lp__write_describe(const lp__write *write, int status, char *message);

/* Logs that once, or twice if exit races with the write's cleanup. It drops the lock meanwhile. */
void lp__write_log_failure(lp__write *write, int status);

/* Calls `visit` for each write with a number up to `horizon`, in order. Both `visit` and this
 * function are called with the lock, and may drop it meanwhile. */
void lp__writes_visit(uint64_t horizon, void (*visit)(lp__write *, void *), void *arg);
