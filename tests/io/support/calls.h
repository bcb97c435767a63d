/* Sees, fails, shortens or stalls the system calls of the I/O threads. Link with IO_WRAP_FLAGS. */
#ifndef TESTS_IO_SUPPORT_CALLS_H
#define TESTS_IO_SUPPORT_CALLS_H

#include <stdbool.h>
#include <stddef.h>

struct call {
    const char *function;
    const char *name; /* of the file that it looks up, creates or renames to, or "" */
    int descriptor;
    int flags;   /* of openat */
    size_t size; /* of write; the hook may lower it */
};

/* Runs before the call. A nonzero result is the errno that the call fails with instead. */
typedef int call_hook(struct call *call);
void set_call_hook(call_hook *hook);

bool is_call(const struct call *call, const char *function);

/* Whether it asks for a file with no name, which not every file system has. */
bool opens_unnamed_file(const struct call *call);

/* What this thread's last openat returned. */
int last_opened(void);

bool on_io_thread(void);

#endif
