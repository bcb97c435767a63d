#include "base/os/priority.h"

#include "base/atomic.h"
#include "base/log.h"

#include <errno.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define IOPRIO_OF_THREAD 1

typedef struct priority {
    int policy, nice;
    struct sched_param level;
    long io;
} priority;

/* Any thread sets these; they publish nothing. */
static LP_ATOMIC(bool) refused, reported;

static bool read_priority(pid_t thread, priority *out) {
    out->io = syscall(SYS_ioprio_get, IOPRIO_OF_THREAD, thread);
    errno = 0;
    out->nice = getpriority(PRIO_PROCESS, (id_t)thread);
    return errno == 0 && (out->policy = sched_getscheduler(thread)) >= 0 &&
           sched_getparam(thread, &out->level) == 0;
}

/* A thread with SCHED_RESET_ON_FORK has asked that no other get its privileges. */
static void keep_to_what_is_inherited(priority *wanted) {
    if (!(wanted->policy & SCHED_RESET_ON_FORK))
        return;
    wanted->policy &= ~SCHED_RESET_ON_FORK;
    if (wanted->policy != SCHED_BATCH && wanted->policy != SCHED_IDLE)
        wanted->policy = SCHED_OTHER;
    wanted->level.sched_priority = 0;
    wanted->nice = wanted->nice < 0 ? 0 : wanted->nice;
}

/* Nice comes first, because the right to leave SCHED_IDLE depends on it. */
void lp__priority_adopt(void) {
    priority own, wanted;
    if (!read_priority(0, &own) || !read_priority(getpid(), &wanted))
        return;
    keep_to_what_is_inherited(&wanted);
    bool ok = own.nice == wanted.nice || setpriority(PRIO_PROCESS, 0, wanted.nice) == 0;
    if (own.policy != wanted.policy || own.level.sched_priority != wanted.level.sched_priority)
        ok &= sched_setscheduler(0, wanted.policy, &wanted.level) == 0;
    if (own.io != wanted.io)
        ok &= syscall(SYS_ioprio_set, IOPRIO_OF_THREAD, 0, wanted.io) == 0;
    if (!ok)
        lp__store(&refused, true, LP_RELAXED);
}

void lp__priority_report(void) {
    if (lp__load(&refused, LP_RELAXED) && !lp__exchange(&reported, true, LP_RELAXED))
        lp__log("a thread keeps the priority of the one whose call started it, since the system "
                "refused it the main thread's; make the first calls from a thread of normal "
                "priority");
}
