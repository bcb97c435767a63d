/* The test's own process, and others that it starts. */
#ifndef TESTS_SUPPORT_PROCESS_H
#define TESTS_SUPPORT_PROCESS_H

#include <pool/pool.h>
#include <sys/types.h>

/* Threads in this process now. A thread may stay in the count for a moment after its join. */
int process_threads(void);
void await_process_threads(int at_most);

/* process_threads, once the threads that a sanitizer starts along with the first one are there. */
int baseline_threads(void);

long resident_kib(void);
long mapped_kib(void);

/* A child's exit code, or 128 plus the signal that killed it. */
int exit_code(pid_t child);

/* Forks, and ends the child with _exit(run(arg)). Returns its exit_code. */
int run_in_child(lp_fn *run, void *arg);

/* The path of something built beside this program. It lasts until the next call. */
const char *beside_program(const char *name);

#endif
