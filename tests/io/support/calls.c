#include "io/support/calls.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <sys/vfs.h>

static _Atomic(call_hook *) current_hook;

void set_call_hook(call_hook *hook) {
    current_hook = hook;
}

bool is_call(const struct call *call, const char *function) {
    return strcmp(call->function, function) == 0;
}

bool opens_unnamed_file(const struct call *call) {
    return (call->flags & O_TMPFILE) == O_TMPFILE;
}

bool on_io_thread(void) {
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    return strcmp(name, "lp-io") == 0;
}

static bool fails(struct call *call) {
    call_hook *hook = current_hook;
    int code = hook && on_io_thread() ? hook(call) : 0;
    if (code)
        errno = code;
    return code != 0;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and parameter lists */
#define WRAP(type, function, parameters, arguments, descriptor, name)                              \
    type __real_##function parameters;                                                             \
    type __wrap_##function parameters {                                                            \
        struct call call = {#function, name, descriptor, 0, 0};                                    \
        return fails(&call) ? -1 : __real_##function arguments;                                    \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

/* clang-format off */
WRAP(int, faccessat, (int at, const char *name, int mode, int flags), (at, name, mode, flags), at, name)
WRAP(int, fchmod, (int file, mode_t mode), (file, mode), file, "")
WRAP(int, fchown, (int file, uid_t user, gid_t group), (file, user, group), file, "")
WRAP(int, fstat, (int file, struct stat *out), (file, out), file, "")
WRAP(int, fstatat, (int at, const char *name, struct stat *out, int flags), (at, name, out, flags), at, name)
WRAP(int, fstatfs, (int file, struct statfs *out), (file, out), file, "")
WRAP(int, fsync, (int file), (file), file, "")
WRAP(int, linkat, (int from, const char *old, int at, const char *name, int flags), (from, old, at, name, flags), at, name)
WRAP(int, mkdirat, (int at, const char *name, mode_t mode), (at, name, mode), at, name)
WRAP(int, poll, (struct pollfd *files, nfds_t count, int ms), (files, count, ms), -1, "")
WRAP(ssize_t, pread, (int file, void *out, size_t size, off_t offset), (file, out, size, offset), file, "")
WRAP(ssize_t, readlinkat, (int at, const char *name, char *out, size_t size), (at, name, out, size), at, name)
WRAP(int, renameat, (int from, const char *old, int at, const char *name), (from, old, at, name), at, name)
WRAP(int, unlinkat, (int at, const char *name, int flags), (at, name, flags), at, name)
/* clang-format on */

static _Thread_local int opened;

int last_opened(void) {
    return opened;
}

int __real_openat(int at, const char *name, int flags, ...);
int __wrap_openat(int at, const char *name, int flags, ...) {
    struct call call = {"openat", name, at, flags, 0};
    va_list rest;
    va_start(rest, flags);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it is started on the line above */
    mode_t mode = flags & O_CREAT || opens_unnamed_file(&call) ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return opened = fails(&call) ? -1 : __real_openat(at, name, flags, mode);
}

ssize_t __real_write(int file, const void *bytes, size_t size);
ssize_t __wrap_write(int file, const void *bytes, size_t size) {
    struct call call = {"write", "", file, 0, size};
    return fails(&call) ? -1 : __real_write(file, bytes, call.size);
}

/* As in Linux, the descriptor is gone even if the call fails. */
int __real_close(int file);
int __wrap_close(int file) {
    int result = __real_close(file);
    return fails(&(struct call){"close", "", file, 0, 0}) ? -1 : result;
}
