#include "base/log.h"

#include "base/alloc.h"
#include "base/os/signals.h"
#include "base/process.h"
#include "base/text.h"

#include <pool/pool.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#define LINE_SIZE 2048 /* a longer line loses its middle, so a reason at its end stays */

#define ERROR(name, text) [LP_ERR_INVALID - (name)] = (#name ": " text)

static const char *const errors[] = {
    ERROR(LP_ERR_INVALID, "an argument is missing or invalid"),
    ERROR(LP_ERR_LIMIT, "a size or count is past its limit"),
    ERROR(LP_ERR_MEMORY, "out of memory"),
    ERROR(LP_ERR_THREAD, "the system refused to start a thread"),
    ERROR(LP_ERR_UNSUPPORTED, "an option needs a newer libpool"),
    ERROR(LP_ERR_STATE, "the call does not fit the state of the task or thread"),
    ERROR(LP_ERR_CLOSED, "the pool is destroyed"),
    ERROR(LP_ERR_DEADLOCK, "the caller would wait for itself"),
    ERROR(LP_ERR_TIMEOUT, "the time ran out"),
    ERROR(LP_ERR_CANCELLED, "the task was cancelled"),
    ERROR(LP_ERR_FORKED, "the task belongs to the process that forked this one"),
    ERROR(LP_ERR_IO, "a file operation failed"),
    ERROR(LP_ERR_WOULD_BLOCK, "the call would have been held back"),
    ERROR(LP_ERR_NO_GPU, "there is no usable GPU"),
    ERROR(LP_ERR_GPU, "the CUDA driver reported an error"),
    ERROR(LP_ERR_EXCEPTION, "a C++ callback threw an exception"),
};

const char *lp_strerror(int status) {
    if (status < LP_ERR_INVALID - 999 || status > LP_ERR_INVALID)
        return status ? "a status that a task returned" : "success";
    size_t index = (size_t)(LP_ERR_INVALID - status);
    return index < sizeof errors / sizeof *errors ? errors[index] : "an error of a newer libpool";
}

/* The callback and its argument change together. A writer holds the control lock too, so no fork
 * catches it halfway; a reader that a fork caught leaves only the mutex, which the child renews. */
static struct {
    pthread_mutex_t lock;
    lp_log_fn *log;
    void *arg;
} sink = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void renew_lock(void) {
    pthread_mutex_init(&sink.lock, NULL);
}

void lp_set_log(lp_log_fn *log, void *arg) {
    lp__process_prepare();
    lp__on_fork(LP_FORK_LOG, renew_lock);
    lp__control_lock();
    pthread_mutex_lock(&sink.lock);
    sink.log = log;
    sink.arg = arg;
    pthread_mutex_unlock(&sink.lock);
    lp__control_unlock();
}

static void print(const char *line) {
    lp__muted muted;
    lp__write_signals_mute(&muted);
    (void)fprintf(stderr, "libpool: %s\n", line);
    lp__write_signals_restore(&muted);
}

static void deliver(const char *line) {
    lp__on_fork(LP_FORK_LOG, renew_lock);
    pthread_mutex_lock(&sink.lock);
    lp_log_fn *log = sink.log;
    void *arg = sink.arg;
    pthread_mutex_unlock(&sink.lock);
    if (log)
        log(arg, line);
    else
        print(line);
}

/* NOLINTBEGIN(clang-analyzer-valist.Uninitialized): it misses va_start after another file */
void lp__log(const char *format, ...) {
    char start[LINE_SIZE], line[LINE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(start, sizeof start, format, arguments);
    va_end(arguments);
    char *whole = length >= LINE_SIZE ? lp__alloc((size_t)length + 1) : NULL;
    if (whole) {
        va_start(arguments, format);
        (void)vsnprintf(whole, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    lp__printable(line, sizeof line, whole ? whole : start);
    lp__free(whole);
    deliver(line);
}
/* NOLINTEND(clang-analyzer-valist.Uninitialized) */
