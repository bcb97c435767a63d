/* A wait on a stack that is nearly used up. Each task of a chain may wait for the one before, and
 * running them in place nests them all, so such a wait goes on in a new thread. */
#pragma once

#include "pool/wait/wait.h"

/* False if no thread could start, so that the caller must wait here after all. */
bool lp__wait_on_new_stack(const lp__wait *wait, int *result);
