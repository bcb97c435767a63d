#include "trace/system.h"

#include "base/os/descriptor.h"
#include "base/os/location.h"
#include "base/os/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

uint32_t lp__process_id(void) {
    return (uint32_t)getpid();
}

uint32_t lp__thread_id(void) {
    return (uint32_t)syscall(SYS_gettid);
}

void lp__thread_get_name(char name[LP_THREAD_NAME_SIZE]) {
    if (prctl(PR_GET_NAME, name) != 0)
        name[0] = '\0';
}

/* The lock keeps out a program that ours starts, which inherits LP_TRACE. Not every file system
 * has locks. */
static int take_over(int file) {
    struct stat status;
    if (fstat(file, &status) != 0)
        return errno;
    if (!S_ISREG(status.st_mode))
        return S_ISCHR(status.st_mode) ? 0 : ESPIPE;
    if (flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return EBUSY;
    return ftruncate(file, 0) == 0 ? 0 : errno;
}

/* Whether the file is one of the host's descriptors, whose contents and lock are not ours. */
static bool is_borrowed;

static int descriptor_named(const char *path) {
    lp__location location;
    if (!lp__locate(AT_FDCWD, path, &location))
        return -1;
    close(location.folder);
    return location.descriptor;
}

int lp__trace_file_open(const char *path, int *file) {
    int descriptor = descriptor_named(path);
    is_borrowed = descriptor >= 0;
    *file = is_borrowed ? lp__duplicate_for_writing(descriptor)
                        : lp__open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_NONBLOCK, 0666);
    if (*file < 0)
        return errno;
    int error = is_borrowed ? 0 : take_over(*file);
    if (error)
        close(*file);
    return error;
}

static int write_all(int file, const char *bytes, size_t size) {
    while (size) {
        ssize_t written = write(file, bytes, size);
        if (written < 0 && errno == EAGAIN && is_borrowed)
            poll(&(struct pollfd){.fd = file, .events = POLLOUT}, 1, -1);
        else if (written == 0 || (written < 0 && errno != EINTR))
            return written ? errno : EIO;
        if (written < 0)
            continue;
        bytes += written;
        size -= (size_t)written;
    }
    return 0;
}

int lp__trace_file_write(int file, const char *bytes, size_t size) {
    lp__muted muted;
    lp__write_signals_mute(&muted);
    int error = write_all(file, bytes, size);
    lp__write_signals_restore(&muted);
    return error;
}

int lp__trace_file_close(int file) {
    if (!is_borrowed)
        flock(file, LOCK_UN); /* a child that is just being forked would keep the lock */
    return close(file) == 0 || errno == EINTR ? 0 : errno;
}

void lp__trace_file_close_inherited(int file) {
    close(file);
}
