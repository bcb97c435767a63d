/* Text for people: the names of statuses, and the log. */
#include "pool/scheduler.h"

#include <stdarg.h>
#include <stdio.h>

#define LINE_SIZE 2048 /* a longer line ends in "..." */

const char *lp_strerror(int status) {
    switch (status) {
    case 0:
        return "success";
    case LP_ERR_INVALID:
        return "LP_ERR_INVALID: an argument is missing or invalid";
    case LP_ERR_LIMIT:
        return "LP_ERR_LIMIT: a size or count is past its limit";
    case LP_ERR_MEMORY:
        return "LP_ERR_MEMORY: out of memory";
    case LP_ERR_THREAD:
        return "LP_ERR_THREAD: the system refused to start a thread";
    case LP_ERR_UNSUPPORTED:
        return "LP_ERR_UNSUPPORTED: an option needs a newer libpool";
    case LP_ERR_STATE:
        return "LP_ERR_STATE: the call does not fit the state of the task or thread";
    case LP_ERR_CLOSED:
        return "LP_ERR_CLOSED: the pool is destroyed";
    case LP_ERR_DEADLOCK:
        return "LP_ERR_DEADLOCK: the caller would wait for itself";
    case LP_ERR_TIMEOUT:
        return "LP_ERR_TIMEOUT: the time ran out";
    case LP_ERR_CANCELLED:
        return "LP_ERR_CANCELLED: the task was cancelled";
    case LP_ERR_FORKED:
        return "LP_ERR_FORKED: the task belongs to the process that forked this one";
    case LP_ERR_IO:
        return "LP_ERR_IO: a file operation failed";
    case LP_ERR_WOULD_BLOCK:
        return "LP_ERR_WOULD_BLOCK: the call would have been held back";
    case LP_ERR_NO_GPU:
        return "LP_ERR_NO_GPU: there is no usable GPU";
    case LP_ERR_GPU:
        return "LP_ERR_GPU: the CUDA driver reported an error";
    case LP_ERR_EXCEPTION:
        return "LP_ERR_EXCEPTION: a C++ callback threw an exception";
    default:
        return status >= -10999 && status <= -10000 ? "an error of a newer libpool"
                                                    : "a status that a task returned";
    }
}

/* Written under the control lock, and read without it: `version` is odd during a change, and a
 * reader that sees it move reads again. seq_cst throughout, so the three keep their order. */
static struct {
    LP_ATOMIC(unsigned) version;
    LP_ATOMIC(lp_log_fn *) log;
    LP_ATOMIC(void *) arg;
} sink;

void lp_set_log(lp_log_fn *log, void *arg) {
    lp__process_prepare(); /* only so that a fork cannot catch us with the lock */
    lp__control_lock();
    lp__fetch_add(&sink.version, 1, LP_SEQ_CST);
    lp__store(&sink.log, log, LP_SEQ_CST);
    lp__store(&sink.arg, arg, LP_SEQ_CST);
    lp__fetch_add(&sink.version, 1, LP_SEQ_CST);
    lp__control_unlock();
}

static void deliver(const char *line) {
    for (;; lp__thread_yield()) {
        unsigned version = lp__load(&sink.version, LP_SEQ_CST);
        lp_log_fn *log = lp__load(&sink.log, LP_SEQ_CST);
        void *arg = lp__load(&sink.arg, LP_SEQ_CST);
        if (version % 2 || version != lp__load(&sink.version, LP_SEQ_CST))
            continue;
        if (log)
            log(arg, line);
        else
            (void)fprintf(stderr, "libpool: %s\n", line);
        return;
    }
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
