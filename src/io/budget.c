/* The budget: holding back producers and encoders without deadlock.
 *
 * Every unwritten byte is charged, but somebody is held back only while some charge is draining:
 * the I/O threads will lift that whatever the tasks do. Once none is, everybody goes on.
 *
 * An encoder meets the budget at the moment when a thread runs its gate. If there is no room, the
 * gate returns and is restarted later. Room goes to the oldest encoder at once. That alone could
 * deadlock, because the only free thread may be waiting inside a task for another encoder, and runs
 * nothing unrelated. So a sweep restarts all that could run, and each then checks again. */
#include "base/os/futex.h"
#include "io/write.h"
#include "pool/layer.h"

/* About what a write's records take, so that many tiny writes are held back too. */
enum { WRITE_OVERHEAD = 1024 };

/* A sweep costs a restart for each held encoder, so it comes less often when there are many. */
#define SWEEP_NS (10 * LP_MILLISECOND)
#define SWEEP_NS_PER_ENCODER 10000

/* ---- Charges ---- */

void lp__budget_set_draining(lp__write *write, bool draining) {
    lp__io.draining -= write->draining ? write->charge : 0;
    lp__io.draining += draining ? write->charge : 0;
    write->draining = draining;
}

void lp__budget_lift(lp__write *write) {
    lp__budget_set_draining(write, false);
    lp__io.charged -= write->charge;
    write->charge = 0;
}

static void charge(lp__write *write, size_t size) {
    lp__budget_lift(write);
    write->charge = size + WRITE_OVERHEAD;
    lp__io.charged += write->charge;
}

static bool under_budget(void) {
    return lp__io.charged < lp__io_options.budget;
}

/* The size of the next write plays no part, so a large one is neither refused nor overtaken. */
static bool has_room(void) {
    return under_budget() || lp__io.draining == 0;
}

/* ---- Producers ---- */

/* Until the write is submitted, which needs no task, its charge counts as draining. Otherwise many
 * producers could pass together while the first was still copying. */
static void admit(lp__write *write) {
    charge(write, write->buffer.size);
    lp__budget_set_draining(write, true);
    write->admitted = true;
}

int lp__budget_admit(lp__write *write, bool no_block) {
    if (has_room()) {
        admit(write);
        return 0;
    }
    if (no_block)
        return LP_ERR_WOULD_BLOCK;
    lp__list_append(&lp__io.producers, &write->in_line);
    while (!write->admitted)
        lp__event_sleep(&lp__io.admission, LP_FOREVER);
    return 0;
}

static void admit_producers(void) {
    for (lp__write *write; (write = lp__write_in_line(lp__io.producers.first)) && has_room();) {
        lp__list_remove(&lp__io.producers, &write->in_line);
        admit(write);
        lp__event_wake(&lp__io.admission);
    }
}

/* ---- Encoders ---- */

/* Output that lies behind an earlier write to its path might never drain, so past the budget only
 * the first in a chain runs. Whoever waits for a later one waits for the first anyway. */
static bool may_encode(const lp__write *write) {
    return write->earlier ? under_budget() : has_room();
}

static void watch(lp__list *encoders, lp__write *write) {
    bool first = !lp__io.held_encoders.length && !lp__io.running_encoders.length;
    lp__list_append(encoders, &write->in_line);
    if (first)
        lp__threads_alert();
}

static void restart(lp__write *write) {
    lp__list_remove(&lp__io.held_encoders, &write->in_line);
    write->held = false;
    lp__restart_owned(write->gate);
}

/* The grant keeps producers and newer encoders from taking the room first, again and again. */
static void grant_oldest_encoder(void) {
    lp__write *oldest = lp__write_in_line(lp__io.held_encoders.first);
    if (oldest && !lp__io.granted && oldest->stage == LP_WRITE_WAITING && may_encode(oldest)) {
        lp__io.granted = oldest;
        restart(oldest);
    }
}

void lp__budget_share(void) {
    grant_oldest_encoder();
    admit_producers();
}

bool lp__encoder_begin(lp__write *write, lp_task *gate) {
    write->gate = gate;
    if (lp__io.granted == write) {
        lp__io.granted = NULL;
    } else if (!may_encode(write)) {
        write->held = true;
        watch(&lp__io.held_encoders, write);
        return false;
    }
    charge(write, lp__io.last_encoded);
    watch(&lp__io.running_encoders, write);
    lp__budget_share();
    return true;
}

void lp__encoder_done(lp__write *write, size_t size) {
    lp__list_remove(&lp__io.running_encoders, &write->in_line);
    lp__io.last_encoded = size;
    if (write->stage == LP_WRITE_WAITING)
        charge(write, size);
}

void lp__encoder_review(lp__write *write) {
    if (write->held &&
        (write->stage == LP_WRITE_ENDED || may_encode(write) || lp__cancel_requested(write->task)))
        restart(write);
}

/* An encoder runs in the gate, so that is where lp_cancelled looks. */
static void forward_cancel(lp__write *write) {
    if (lp__cancel_requested(write->task))
        lp_cancel(write->gate);
}

static void for_each(const lp__list *encoders, void (*visit)(lp__write *)) {
    for (lp__list_link *link = encoders->first, *next; link; link = next) {
        next = link->next;
        visit(lp__write_in_line(link));
    }
}

uint64_t lp__encoders_sweep(uint64_t now_ns) {
    size_t count = lp__io.held_encoders.length + lp__io.running_encoders.length;
    if (!count)
        return LP_FOREVER;
    if (now_ns >= lp__io.next_sweep_ns) {
        for_each(&lp__io.held_encoders, lp__encoder_review);
        for_each(&lp__io.running_encoders, forward_cancel);
        lp__io.next_sweep_ns = now_ns + SWEEP_NS + count * SWEEP_NS_PER_ENCODER;
    }
    return lp__io.next_sweep_ns;
}
