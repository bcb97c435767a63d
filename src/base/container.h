#pragma once

#include <stddef.h>

/* The struct of `type` whose `member` lies at `pointer`. */
#define LP_CONTAINER(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
