/* The budget: holding back producers and encoders without deadlock.
 *
 * Every unwritten byte is charged, but somebody is held back only while some charge is draining:
 * the I/O threads will lift that whatever the tasks do. Once none is, everybody goes on. */
#pragma once

#include "io/write.h"

/* Charges a new write for its `buffer`, once there is room. It may drop the lock. */
int lp__budget_admit(lp__write *write, bool no_block);
void lp__budget_set_draining(lp__write *write, bool draining);
void lp__budget_lift(lp__write *write);

/* Resumes the producers and the encoder that now fit. Call it after whatever may make room. */
void lp__budget_resume(void);
void lp__budget_forget(void); /* in a forked child */

/* Whether the encoder may run now. If not, its prepare task is restarted later. */
bool lp__encoder_begin(lp__write *write, lp_task *prepare);
void lp__encoder_done(lp__write *write, size_t size);

/* The bytes that an output that streams sends to its draft at a time. */
size_t lp__budget_batch(void);

/* Charges a running encoder for its `backlog`, and says whether it may add to that. */
bool lp__encoder_may_stream(lp__write *write);

/* Restarts the write's encoder if it is held and need not be. */
void lp__encoder_review(lp__write *write);

/* Takes back the room that was set aside for an encoder whose task ended without using it. */
void lp__encoder_revoke(const lp__write *write);

/* The encoders that are held or running. While there are any, an I/O thread must sweep. */
size_t lp__encoder_count(void);

/* If it is due, reviews the held encoders and passes cancels on to the running ones. Returns when
 * it is next due, or LP_FOREVER. */
uint64_t lp__encoders_sweep(uint64_t now_ns);
