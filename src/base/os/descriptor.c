/* Moving a file away after it has been opened would leave a moment for a stray write. So each
 * closed descriptor is plugged first, with one that gives EBADF just the same. */
#include "base/os/descriptor.h"

#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

static struct {
    pthread_mutex_t lock; /* nothing else is taken under it */
    unsigned holders;
    bool plugged[STDERR_FILENO + 1];
} standard = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void plug(void) {
    for (int closed = 0; closed <= STDERR_FILENO; closed++) {
        int opened = fcntl(closed, F_GETFD) < 0 ? open("/", O_PATH | O_CLOEXEC) : -1;
        if (opened > STDERR_FILENO)
            close(opened);
        else if (opened >= 0)
            standard.plugged[opened] = true;
    }
}

/* The host may have put a file of its own there meanwhile, with dup2. */
static void unplug(void) {
    for (int descriptor = 0; descriptor <= STDERR_FILENO; descriptor++) {
        int flags = standard.plugged[descriptor] ? fcntl(descriptor, F_GETFL) : -1;
        standard.plugged[descriptor] = false;
        if (flags >= 0 && flags & O_PATH)
            close(descriptor);
    }
}

static void release_in_child(void) {
    pthread_mutex_init(&standard.lock, NULL);
    standard.holders = 0;
    unplug();
}

void lp__standard_descriptors_hold(void) {
    int callers_errno = errno;
    lp__on_fork(LP_FORK_DESCRIPTORS, release_in_child);
    pthread_mutex_lock(&standard.lock);
    standard.holders++;
    plug();
    pthread_mutex_unlock(&standard.lock);
    errno = callers_errno;
}

void lp__standard_descriptors_release(void) {
    int callers_errno = errno;
    pthread_mutex_lock(&standard.lock);
    if (standard.holders && --standard.holders == 0)
        unplug();
    pthread_mutex_unlock(&standard.lock);
    errno = callers_errno;
}

int lp__open_at(int folder, const char *name, int flags, mode_t mode) {
    lp__standard_descriptors_hold();
    int file = (int)TEMP_FAILURE_RETRY(openat(folder, name, flags | O_CLOEXEC | O_NOCTTY, mode));
    lp__standard_descriptors_release();
    return file;
}

int lp__duplicate_for_writing(int descriptor) {
    int flags = fcntl(descriptor, F_GETFL);
    if (flags >= 0 && (flags & O_ACCMODE) != O_RDONLY)
        return fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    errno = EBADF;
    return -1;
}
