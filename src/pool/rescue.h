/* The rescue of ready work from threads that block in the kernel without a blocking region.
 *
 * A push that finds no free worker summons a rescuer, which looks at the pool's threads every few
 * milliseconds. Once it has twice in a row found none of them running, it opens a vacancy for each
 * that is blocked, and keeps that count up to date until none is. */
#pragma once

#include <pool/pool.h>

/* Returns once no work has been ready for a while. */
void lp__rescue(lp_pool *pool);
