#pragma once

#include "cuda/driver.h"

/* Of the driver's `visible` devices, this rank gets as many as the result says, from `*first`
 * on. */
int lp__gpus_of_rank(const lp__cu_driver *driver, int visible, int *first);
