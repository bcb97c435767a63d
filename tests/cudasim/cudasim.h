/* Controls the simulated libcuda.so.1 from a test. Any thread may call these; a host function
 * may call those that do not wait.
 *
 * Devices are numbered as in cudasim_config, before visible_devices renumbers them. Driver calls
 * are named without their version suffix: "cuMemAlloc". Results are CUresult values.
 *
 * A program that never calls cudasim_reset is configured by its environment:
 *   CUDASIM          settings for cudasim_parse, and fail=CALL:NTH:RESULT[:TIMES] or
 *                    fault=CALL:NTH:RESULT; for example "devices=8,seed=3,device2.watchdog=1"
 *   CUDASIM_KERNELS  shared libraries with the host build of its kernels, separated by colons
 *   CUDA_VISIBLE_DEVICES
 * Its violations go to stderr, and turn its exit status into CUDASIM_EXIT_STATUS. */
#ifndef TESTS_CUDASIM_CUDASIM_H
#define TESTS_CUDASIM_CUDASIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum {
    CUDASIM_MAX_DEVICES = 16,
    CUDASIM_MAX_STREAMS = 512, /* alive at once; creating more gives 2 */
    CUDASIM_MAX_QUEUES = 32,
    CUDASIM_MAX_GATES = 64,
    CUDASIM_MAX_INJECTIONS = 64,
    CUDASIM_ALL = -1, /* in place of a device */
    CUDASIM_EXIT_STATUS = 99
};

/* ---- Configuration. In every field, 0 is the default. ---- */

enum cudasim_profile {
    CUDASIM_NORMAL,
    CUDASIM_STUB,      /* every call gives 34 and writes nothing */
    CUDASIM_NO_DEVICE, /* cuInit gives 100 */
    CUDASIM_NOT_READY, /* cuInit gives 802 */
    CUDASIM_MISMATCH   /* cuInit gives 803 */
};

enum cudasim_timing {
    CUDASIM_LATE,   /* on another thread, after a seeded delay and in seeded order */
    CUDASIM_AT_ONCE /* whatever can run does, before the call that enqueues it returns */
};

/* What a healthy device does when its stream waits for work that a fault has dropped. */
enum cudasim_waiter { CUDASIM_WAITER_RUNS, CUDASIM_WAITER_FAILS, CUDASIM_WAITER_HANGS };

typedef struct cudasim_device {
    int arch;                 /* compute capability as 10 * major + minor; default 75 */
    int memory_mib;           /* default 1024 */
    int speed_percent;        /* at 25, simulated kernel times are four times as long */
    int compute_mode;         /* 2: retaining gives 999. 3: one process, see `taken` */
    int taken;                /* another process has it: retaining gives 46 */
    int watchdog;             /* attribute 17 */
    int watchdog_ms;          /* with it, a longer simulated kernel time gives the sticky 702 */
    int integrated;           /* attribute 18 */
    int no_pools;             /* attribute 115 is 0 */
    int no_register;          /* attribute 99 is 0, and cuMemHostRegister gives 801 */
    int no_readonly_register; /* attribute 113 is 0, and the READ_ONLY flag gives 801 */
    int no_write_value;       /* cuStreamWriteValue32 gives 801 */
    int peers;                /* bit i: it can be given access to device i */
    int max_threads;          /* in a block; default 1024 */
    int max_shared;           /* bytes in a block; default 49152 */
    int pci_bus;              /* default: its number + 1. Negative: the query gives 801 */
} cudasim_device;

typedef struct cudasim_config {
    int profile;        /* enum cudasim_profile */
    int driver_version; /* default 13000. With 11040, later calls and PTX versions are unknown */
    int devices;        /* default 1 */
    cudasim_device device[CUDASIM_MAX_DEVICES];
    char visible_devices[256]; /* as CUDA_VISIBLE_DEVICES, but empty shows all */
    char missing[256];         /* calls that cuGetProcAddress does not know, separated by colons */
    int no_jit;                /* PTX gives 221 */
    int no_graphs; /* cuGetProcAddress knows no call that makes or uses a graph. They give 801 */
    int default_stream; /* allow it, as one more stream of each device, for an application's use */
    int pinned_mib;     /* pinning more gives 2; default: no limit */

    int seed;
    int timing;       /* enum cudasim_timing */
    int max_delay_us; /* of late work that finds its queue empty; default 200, negative: none */
    int kernel_us;    /* simulated time added to every kernel */
    /* Queries report nothing done until nothing has been enqueued for this long, and then in seeded
     * order. */
    int quiet_us;
    /* Queries report nothing new until every thread polls or sleeps. So a caller's polls cannot put
     * in order, by luck, what its edges leave unordered. On, unless cudasim_reset configures. */
    int patient;
    int deadlock_ms;   /* a call blocked this long with nothing running gives 999; default 30000 */
    int fail_on_leaks; /* leaks at exit also give CUDASIM_EXIT_STATUS */

    /* What NVIDIA leaves open. Code must work whichever way these fall. */
    int queues;               /* in-order queues that a device's streams share; default 8 */
    int queue_depth;          /* a full queue blocks the caller; default 1024 */
    int pageable_waits;       /* a pageable copy blocks until done. Else it is as late as any */
    int free_waits;           /* freeing device or pinned memory waits for the device */
    int pinning_waits;        /* so do pinned allocation and (un)registration */
    int module_waits;         /* so do loading and unloading modules and functions */
    int callbacks_lock;       /* every driver call blocks while a stream callback runs */
    int events_need_context;  /* event queries and waits give 201 with no current context */
    int register_by_page;     /* ranges that share a page overlap, and give 712 */
    int partly_pinned_fails;  /* a copy that is only partly pinned gives 1. Else it is pageable */
    int refuses_pitches;      /* cuMemcpy2DAsync gives 1, and so does a copy node with rows */
    int refuses_updates;      /* cuGraphExecUpdate gives 910, whatever has changed */
    int fault_hits_process;   /* a sticky fault ruins every device, not only its own */
    int fault_delay;          /* calls that still succeed (queries: 600) after a sticky fault */
    int release_clears_fault; /* the last release makes a faulted device usable again */
    int waiter;               /* enum cudasim_waiter */
    int exits_late;           /* calls keep working in exit handlers. Else they may give 4 */
} cudasim_config;

/* Forgets everything, cuInit included, as if the process had just started. NULL is the default
 * configuration. No driver call may be in progress. Function addresses stay valid. */
void cudasim_reset(const cudasim_config *config);

/* Sets the seed, and from it the timing and everything that NVIDIA leaves open. */
void cudasim_shuffle(cudasim_config *config, int seed);

/* Applies FIELD=VALUE settings, separated by commas. "deviceN.FIELD" sets one device and
 * "device.FIELD" all; "shuffle=SEED" calls cudasim_shuffle. False if one is not understood. */
bool cudasim_parse(cudasim_config *config, const char *settings);

/* ---- Holding work back ---- */

void cudasim_hold(int device);    /* it starts nothing more */
void cudasim_release(int device); /* ends the hold */
bool cudasim_step(void); /* starts one operation in spite of holds; false if none could start */
void cudasim_open_gate(int gate); /* for good; see cudasim_await_gate in kernel.h */
/* Returns once no callback runs, and all that is left is held, gated or hung. */
void cudasim_settle(void);

/* ---- Faults. A NULL call means any but the error names. `nth` counts from now, from 1. ---- */

/* The nth call and the `times` - 1 after it (0: all after it) give `result` and do nothing. */
void cudasim_fail(const char *call, unsigned nth, unsigned times, int result);
/* What the nth call enqueues raises the sticky `result` when its turn comes. A call that enqueues
 * nothing raises it as it returns, on the device that it concerned, if any. A graph launch raises
 * it before its first node. */
void cudasim_fault(const char *call, unsigned nth, int result);
void cudasim_fault_now(int device, int result);
void cudasim_clear_injections(void);
/* While on, an unsafe call from a thread in global mode is a violation, and gives 900.
 * Every stream then says that it is capturing. */
void cudasim_capture_globally(bool on);
/* From now on every call gives 4, as during exit. */
void cudasim_begin_exit(void);

/* ---- Observing ---- */

/* Calls since the reset, failed ones included. NULL: all of them. An unknown name is a violation.
 */
uint64_t cudasim_calls(const char *call);
/* Returns once cudasim_calls(call) >= count and those calls have returned or are blocked. */
void cudasim_await_calls(const char *call, uint64_t count);

typedef struct cudasim_stats {
    uint64_t retains, streams, events, modules;   /* alive now */
    uint64_t graphs, executable_graphs;           /* likewise */
    uint64_t device_bytes, pinned_bytes;          /* now; pinned includes registered */
    uint64_t peak_pinned_bytes;                   /* with CUDASIM_ALL, of the sum */
    uint64_t pending, peak_pending;               /* unfinished kernels, copies and memsets */
    uint64_t kernels, uploads, downloads, copies; /* that ran; copies are between device memory */
    uint64_t pageable_copies;                     /* those of them with pageable memory */
    uint64_t stream_waits, cross_device_waits;    /* enqueued */
    uint64_t blocked, total_blocked;              /* calls waiting for it: now, and ever */
    uint64_t injected;                            /* injections that fired; only CUDASIM_ALL */
    const char *injected_call;                    /* the last call that one hit; likewise */
    int fault;                                    /* the sticky result, or 0 */
} cudasim_stats;

cudasim_stats cudasim_get_stats(int device);
/* Whether a healthy device waits for good, as CUDASIM_WAITER_HANGS makes it. */
bool cudasim_has_hung(void);
/* The depth of the calling thread's context stack. */
int cudasim_context_depth(void);

/* One line each, "RULE: CALL: what happened", or "" if there is none. Long lists are cut. The text
 * lasts until this thread's next call of either.
 * RULE is one of: abi, init, fork, context, handle, stream, capture, deadlock, event, race, in-use,
 * memory, launch, graph, callback, module, usage. */
const char *cudasim_violations(void);
/* What is alive now, and what a context still held at its last release. What belongs to a faulted
 * context cannot be freed, so only its retains count. */
const char *cudasim_leaks(void);
void cudasim_clear_violations(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
