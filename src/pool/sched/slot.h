/* Slot indices, handed out on the first lp_slot() so that other work pays nothing for them.
 *
 * A worker keeps its slot. An external thread keeps it until it leaves the pool, or until it sleeps
 * in a wait while another thread is seeking one. There are fewer workers than slots, so some slot
 * always comes free. */
#pragma once

#include "pool/layer.h"

void lp__slot_release(lp__thread_state *thread);

/* In a wait, an external thread gives up any slot that another one needs. */
void lp__slots_give_up_sought(void);

/* lp__event_wait for waits, which does that first. */
void lp__sleep(uint32_t key, uint64_t deadline_ns);
