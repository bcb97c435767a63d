/* The host's OpenMP runtime, which may have narrowed the main thread's affinity mask. */
#pragma once

#include <stdbool.h>

/* The name of a variable that asks OpenMP to bind threads, or NULL. */
const char *lp__openmp_binding_variable(void);

/* Visits the CPUs of all its places. False if no runtime is within the library's reach. */
bool lp__openmp_for_each_cpu(void (*visit)(unsigned cpu));
