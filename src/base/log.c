#include "base/log.h"

#include "base/process.h"

#include <pool/pool.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#define LINE_SIZE 2048 /* a longer line ends in "..." */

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

static void deliver(const char *line) {
    lp__on_fork(LP_FORK_LOG, renew_lock);
    pthread_mutex_lock(&sink.lock);
    lp_log_fn *log = sink.log;
    void *arg = sink.arg;
    pthread_mutex_unlock(&sink.lock);
    if (log)
        log(arg, line);
    else
        (void)fprintf(stderr, "libpool: %s\n", line);
}

/* Whether the byte belongs to an ASCII control character, or to a C1 one in UTF-8. */
static bool is_control(const unsigned char *text, size_t at) {
    size_t lead = at > 0 && text[at - 1] == 0xc2 ? at - 1 : at;
    return text[at] < 0x20 || text[at] == 0x7f ||
           (text[lead] == 0xc2 && text[lead + 1] >= 0x80 && text[lead + 1] < 0xa0);
}

void lp__log(const char *format, ...) {
    char text[LINE_SIZE], line[LINE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it misses va_start after another file */
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    size_t from = 0, to = 0;
    for (; text[from] && to + sizeof "\\x00..." < sizeof line; from++) {
        if (is_control((const unsigned char *)text, from))
            to += (size_t)snprintf(line + to, sizeof "\\x00", "\\x%02x", (unsigned char)text[from]);
        else
            line[to++] = text[from];
    }
    (void)snprintf(line + to, sizeof line - to, "%s", text[from] ? "..." : "");
    deliver(line);
}
