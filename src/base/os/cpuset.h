#pragma once

#include "base/os/thread.h"

/* The affinity mask that the process would have if nobody had bound it: all that its cpuset allows.
 * Starts a thread for a moment. False if it is unknown. */
bool lp__widest_cpus(lp__cpu_set *out);
