#include "trace/switch.h"

#include "base/env.h"
#include "base/log.h"
#include "base/os/pages.h"
#include "base/process.h"
#include "base/text.h"
#include "trace/format.h"
#include "trace/json.h"
#include "trace/system.h"

#include <errno.h>
#include <pool/trace.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_BYTES ((size_t)64 << 20)
#define LEAST_BYTES ((size_t)4 << 10)
#define MOST_BYTES ((size_t)1 << 40)
#define MOST_STALL_SECONDS 1000000000u

LP_ATOMIC(unsigned) lp__tracking = LP_TRACK_UNDECIDED;
LP_ATOMIC(uint64_t) lp__stall_seconds;

/* The file of the trace that is recording. The control lock guards it. */
typedef struct target {
    int file;
    char path[1024]; /* for the log */
} target;
static target current;

static bool is_set(unsigned bit) {
    return (lp__load(&lp__tracking, LP_RELAXED) & bit) != 0;
}

static void set(unsigned bit, bool on) {
    unsigned bits = lp__load(&lp__tracking, LP_RELAXED);
    lp__store(&lp__tracking, on ? bits | bit : bits & ~bit, LP_RELAXED);
}

/* ---- The trace ---- */

static void in_forked_child(void) {
    if (is_set(LP_TRACK_FOR_TRACE))
        lp__trace_file_close_inherited(current.file);
    set(LP_TRACK_FOR_TRACE, false);
    lp__recording_forked();
}

/* Under the control lock. Returns 0 or an errno. */
static int start(const char *path, size_t bytes) {
    if (!lp__on_fork(LP_FORK_TRACE, in_forked_child) ||
        !lp__recording_open(bytes ? bytes : DEFAULT_BYTES))
        return ENOMEM;
    int error = lp__trace_file_open(path, &current.file);
    if (error) {
        lp__recording unused = lp__recording_close();
        lp__pages_unmap(unused.bytes, unused.size);
        return error;
    }
    lp__printable(current.path, sizeof current.path, path);
    set(LP_TRACK_FOR_TRACE, true);
    return 0;
}

/* Turns an errno into a status, and logs it unless it is 0. */
static int report(const char *path, int error) {
    if (!error)
        return 0;
    lp__log("cannot write the trace \"%s\": %s", path,
            error == EBUSY    ? "another trace is using the file"
            : error == ESPIPE ? "it is a pipe"
                              : strerror(error));
    return error == ENOMEM ? LP_ERR_MEMORY : LP_ERR_IO;
}

int lp_trace_start(const char *path, size_t max_bytes) {
    if (!path)
        return LP_ERR_INVALID;
    if (max_bytes && (max_bytes < LEAST_BYTES || max_bytes > MOST_BYTES))
        return LP_ERR_LIMIT;
    int error = lp__process_prepare();
    if (error)
        return error;
    lp__control_lock();
    bool busy = is_set(LP_TRACK_FOR_TRACE);
    error = busy ? 0 : start(path, max_bytes);
    lp__control_unlock();
    return busy ? LP_ERR_STATE : report(path, error);
}

/* The file is written under the lock, so that neither an exit nor a fork can catch it half done. */
int lp_trace_stop(void) {
    if (lp__process_prepare() != 0)
        return LP_ERR_STATE;
    lp__control_lock();
    if (!is_set(LP_TRACK_FOR_TRACE)) {
        lp__control_unlock();
        return LP_ERR_STATE;
    }
    target ended = current;
    lp__recording recording = lp__recording_close();
    int error = lp__json_write(ended.file, &recording);
    int close_error = lp__trace_file_close(ended.file);
    lp__pages_unmap(recording.bytes, recording.size);
    set(LP_TRACK_FOR_TRACE, false);
    lp__control_unlock();

    if (recording.dropped)
        lp__log("the trace \"%s\" was full, and lacks its last %llu events; raise LP_TRACE_MIB or "
                "max_bytes",
                ended.path, (unsigned long long)recording.dropped);
    return report(ended.path, error ? error : close_error);
}

/* Runs after the exit handlers and static destructors, so that the trace has their tasks too. */
__attribute__((destructor(102))) static void stop_at_exit(void) {
    if (is_set(LP_TRACK_FOR_TRACE))
        lp_trace_stop();
}

/* ---- Tracking ---- */

int lp_track_tasks(bool on) {
    int error = lp__process_prepare();
    if (error)
        return error;
    lp__control_lock();
    set(LP_TRACK_FOR_DUMPS, on);
    lp__control_unlock();
    return 0;
}

void lp__tracking_prepare(void) {
    if (!is_set(LP_TRACK_UNDECIDED))
        return;
    uint64_t stall_seconds = lp__env_count("LP_STALL_SECONDS", MOST_STALL_SECONDS);
    size_t bytes = (size_t)lp__env_count("LP_TRACE_MIB", MOST_BYTES >> 20) << 20;
    char path[LP_ENV_PATH_SIZE];
    bool has_path = lp__env_path("LP_TRACE", path);

    int error = 0;
    lp__control_lock();
    if (is_set(LP_TRACK_UNDECIDED)) {
        lp__store(&lp__stall_seconds, stall_seconds, LP_RELAXED);
        set(LP_TRACK_FOR_STALLS, stall_seconds != 0);
        if (has_path && !is_set(LP_TRACK_FOR_TRACE))
            error = start(path, bytes);
        set(LP_TRACK_UNDECIDED, false);
    }
    lp__control_unlock();
    report(path, error);
}
