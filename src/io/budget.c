/* An encoder meets the budget when a thread runs its prepare task. If there is no room, the task
 * returns and is restarted later. Room goes to the oldest encoder at once. That alone could
 * deadlock, because the only free thread may be waiting inside a task for another encoder, and runs
 * nothing unrelated. So a sweep restarts all that could run, and each then checks again. */
#include "io/budget.h"

#include "pool/layer.h"

#define DEFAULT_BUDGET ((size_t)256 << 20)

/* About what a write's records take, so that many tiny writes are held back too. */
enum { WRITE_OVERHEAD = 1024 };

/* An encoder that streams may be this far ahead of its draft while the budget has room, and by
 * one batch otherwise. It counts for some bytes even with no backlog, because its draft holds a
 * descriptor until the write's turn. */
enum { MIN_BATCH = 4 << 10, BATCH = 1 << 20, MAX_BACKLOG = 16 << 20, DRAFT_OVERHEAD = 4 << 20 };

/* A sweep costs a restart for each held encoder, so it comes less often when there are many. */
#define SWEEP_NS (10 * LP_MILLISECOND)
#define SWEEP_NS_PER_ENCODER 10000

static struct budget {
    size_t charged, draining; /* sums of charges */
    size_t last_encoded;      /* the size expected of the next encoder */
    lp__list producers, held_encoders, running_encoders;
    lp__write *granted; /* the one encoder that may start whatever the budget says */
    uint64_t next_sweep_ns;
    lp__condition admission;
} budget;

void lp__budget_forget(void) {
    budget = (struct budget){0};
}

void lp__budget_set_draining(lp__write *write, bool draining) {
    budget.draining -= write->draining ? write->charge : 0;
    budget.draining += draining ? write->charge : 0;
    write->draining = draining;
}

void lp__budget_lift(lp__write *write) {
    lp__budget_set_draining(write, false);
    budget.charged -= write->charge;
    write->charge = 0;
}

static void charge(lp__write *write, size_t size) {
    lp__budget_lift(write);
    write->charge = size + WRITE_OVERHEAD;
    budget.charged += write->charge;
}

static size_t limit(void) {
    return lp__io_options.budget ? lp__io_options.budget : DEFAULT_BUDGET;
}

static bool under_budget(void) {
    return budget.charged < limit();
}

/* The size of the next write plays no part, so a large one is neither refused nor overtaken. */
static bool has_room(void) {
    return under_budget() || budget.draining == 0;
}

/* ---- Producers ---- */

/* Until the write is submitted, which needs no task, its charge counts as draining. Otherwise many
 * producers could pass together while the first was still copying. */
static void admit(lp__write *write) {
    charge(write, write->buffer.size);
    lp__budget_set_draining(write, true);
    write->admitted = true;
}

/* A step of a plan has one write at a time, and its run waits for that, so it needs no holding. */
int lp__budget_admit(lp__write *write, bool no_block) {
    if (has_room() || write->run) {
        admit(write);
        return 0;
    }
    if (no_block)
        return LP_ERR_WOULD_BLOCK;
    lp__list_append(&budget.producers, &write->in_queue);
    while (!write->admitted)
        lp__condition_wait(&budget.admission, LP_FOREVER);
    return 0;
}

/* ---- Encoders ---- */

/* Output that lies behind an earlier write to its path might never drain, so past the budget only
 * the first in a chain runs. Whoever waits for a later one waits for the first anyway. */
static bool may_encode(const lp__write *write) {
    return write->earlier ? under_budget() : has_room();
}

static void restart(lp__write *write) {
    lp__list_remove(&budget.held_encoders, &write->in_queue);
    write->held = false;
    lp__restart_owned(write->prepare);
}

/* The grant keeps producers and newer encoders from taking the room first, again and again. */
void lp__budget_resume(void) {
    lp__write *oldest = LP_WRITE_AT(budget.held_encoders.first, in_queue);
    if (oldest && !budget.granted && oldest->stage == LP_WRITE_WAITING && may_encode(oldest)) {
        budget.granted = oldest;
        restart(oldest);
    }
    for (lp__write *write; (write = LP_WRITE_AT(budget.producers.first, in_queue)) && has_room();) {
        lp__list_remove(&budget.producers, &write->in_queue);
        admit(write);
        lp__condition_wake(&budget.admission);
    }
}

bool lp__encoder_begin(lp__write *write, lp_task *prepare) {
    write->prepare = prepare;
    if (budget.granted == write) {
        budget.granted = NULL;
    } else if (!may_encode(write)) {
        write->held = true;
        lp__list_append(&budget.held_encoders, &write->in_queue);
        return false;
    }
    charge(write, budget.last_encoded);
    lp__list_append(&budget.running_encoders, &write->in_queue);
    lp__budget_resume();
    return true;
}

void lp__encoder_done(lp__write *write, size_t size) {
    lp__list_remove(&budget.running_encoders, &write->in_queue);
    if (write->draft.file >= 0)
        size = write->backlog + DRAFT_OVERHEAD;
    budget.last_encoded = size;
    if (write->stage == LP_WRITE_WAITING)
        charge(write, size);
}

size_t lp__budget_batch(void) {
    return limit() < MIN_BATCH ? MIN_BATCH : limit() < BATCH ? limit() : BATCH;
}

bool lp__encoder_may_stream(lp__write *write) {
    charge(write, write->backlog + DRAFT_OVERHEAD);
    lp__budget_resume();
    return write->backlog < (under_budget() ? MAX_BACKLOG : 2 * lp__budget_batch());
}

void lp__encoder_review(lp__write *write) {
    if (write->held &&
        (write->stage == LP_WRITE_ENDED || may_encode(write) || lp__cancel_requested(write->task)))
        restart(write);
}

void lp__encoder_revoke(const lp__write *write) {
    if (budget.granted == write)
        budget.granted = NULL;
}

size_t lp__encoder_count(void) {
    return budget.held_encoders.length + budget.running_encoders.length;
}

uint64_t lp__encoders_sweep(uint64_t now_ns) {
    size_t count = lp__encoder_count();
    if (!count)
        return LP_FOREVER;
    if (now_ns >= budget.next_sweep_ns) {
        for (lp__list_link *link = budget.held_encoders.first, *next; link; link = next) {
            next = link->next;
            lp__encoder_review(LP_CONTAINER(link, lp__write, in_queue));
        }
        /* An encoder runs in the prepare task, so that is where lp_cancelled looks. */
        for (lp__list_link *link = budget.running_encoders.first; link; link = link->next) {
            const lp__write *write = LP_CONTAINER(link, lp__write, in_queue);
            if (lp__cancel_requested(write->task))
                lp_cancel(write->prepare);
        }
        budget.next_sweep_ns = now_ns + SWEEP_NS + count * SWEEP_NS_PER_ENCODER;
    }
    return budget.next_sweep_ns;
}
