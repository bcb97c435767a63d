#pragma once

#include <stddef.h>

/* How many threads with such stacks take half of what RLIMIT_AS and RLIMIT_DATA leave now. */
size_t lp__room_for_threads(size_t stack_size);
