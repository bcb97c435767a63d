/* Replaces the cheap clock in a source of the library that is compiled with `-include` of this
 * header. Time then passes for a thread only when the test adds to its `scripted_ns`. */
#ifndef TESTS_SUPPORT_SCRIPTED_CLOCK_H
#define TESTS_SUPPORT_SCRIPTED_CLOCK_H

#include "base/os/processor.h"

extern _Thread_local uint64_t scripted_ns;

#define lp__rough_ns() scripted_ns

#endif
