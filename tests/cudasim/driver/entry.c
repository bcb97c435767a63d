/* What every driver call goes through: the lock, the common checks, injections and blocking. */
#include "sim.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct sim sim;
_Thread_local struct thread self;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed;
static unsigned epoch;

void init_condition(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

void renew_lock(void) {
    init_condition(&changed);
}

void lock(void) {
    pthread_mutex_lock(&mutex);
    if (self.epoch != epoch)
        self = (struct thread){.epoch = epoch, .in_callback = self.in_callback};
    if (!sim.configured)
        configure_from_environment();
}

void lock_for_fork(void) {
    pthread_mutex_lock(&mutex);
}

void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

bool is_the_lock(uintptr_t address) {
    return address == (uintptr_t)&mutex;
}

void forget_threads(void) {
    epoch++;
}

uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

void sleep_on(pthread_cond_t *condition, uint64_t deadline) {
    struct timespec until = {(time_t)(deadline / 1000000000), (long)(deadline % 1000000000)};
    if (deadline == NEVER)
        pthread_cond_wait(condition, &mutex);
    else
        pthread_cond_timedwait(condition, &mutex, &until);
}

void await_change(void) {
    sleep_on(&changed, NEVER);
}

void announce_change(void) {
    pthread_cond_broadcast(&changed);
}

/* SplitMix64. */
uint64_t next_random(uint64_t *state) {
    uint64_t value = *state += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

void *allocate(size_t size) {
    void *memory = calloc(1, size);
    if (!memory)
        abort();
    return memory;
}

void append(struct text *text, const char *format, ...) {
    size_t room = sizeof text->bytes - text->length;
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(text->bytes + text->length, room, format, arguments);
    va_end(arguments);
    text->length += length < room ? length : room - 1;
}

void flag(const char *rule, const char *format, ...) {
    char detail[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    size_t before = sim.violations.length;
    append(&sim.violations, "%s: %s: %s\n", rule, self.call ? self.call : "cudasim", detail);
    if (!sim.under_test && sim.violations.length > before)
        fprintf(stderr, "cudasim: %s", sim.violations.bytes + before);
}

CUresult check_health(struct device *device) {
    self.device = device;
    bool shows = sim.calls[CALL_ANY] > device->fault_shows_at;
    return shows ? (CUresult)device->stats.fault : CUDA_SUCCESS;
}

CUresult block_until(struct device *device, bool (*done)(const void *arg), const void *arg) {
    if (done(arg))
        return CUDA_SUCCESS;
    uint64_t patience = (uint64_t)sim.config.deadlock_ms * 1000000;
    uint64_t deadline = now() + patience, progress = sim.progress;
    CUresult result = CUDA_SUCCESS;
    device->stats.blocked++;
    device->stats.total_blocked++;
    announce_change();
    while (!result && !done(arg)) {
        if (sim.exiting) {
            result = CUDA_ERROR_DEINITIALIZED;
        } else if (now() < deadline) {
            sleep_on(&changed, deadline);
        } else if (progress == sim.progress && is_settled()) {
            result = REFUSE(CUDA_ERROR_UNKNOWN, "deadlock", "blocked, and nothing can run");
        } else {
            deadline = now() + patience;
            progress = sim.progress;
        }
    }
    device->stats.blocked--;
    return result;
}

static CUresult check_process(enum call call, unsigned needs) {
    if (sim.config.profile == CUDASIM_STUB)
        return CUDA_ERROR_STUB_LIBRARY;
    if (sim.forked)
        return REFUSE(CUDA_ERROR_NOT_INITIALIZED, "fork", "called in a forked child");
    if (self.in_callback)
        return REFUSE(CUDA_ERROR_NOT_PERMITTED, "callback", "called from a callback");
    if (call_version(call) > sim.config.driver_version)
        return REFUSE(CUDA_ERROR_NOT_SUPPORTED, "abi", "this driver is too old to have it");
    if (sim.config.no_graphs && is_graph_call(call_name(call)))
        return CUDA_ERROR_NOT_SUPPORTED;
    if (sim.exiting && (needs || call == CALL_cuInit))
        return CUDA_ERROR_DEINITIALIZED;
    if ((needs & NEEDS_INIT) && !sim.initialized)
        return REFUSE(CUDA_ERROR_NOT_INITIALIZED, "init", "cuInit has not succeeded");
    return CUDA_SUCCESS;
}

static bool is_error_name(enum call call) {
    return call == CALL_cuGetErrorName || call == CALL_cuGetErrorString;
}

static CUresult apply_injections(enum call call) {
    CUresult failure = CUDA_SUCCESS;
    for (struct injection *at = sim.injections; at < sim.injections + sim.injection_count; at++) {
        if (at->call == CALL_ANY ? is_error_name(call) : at->call != call)
            continue;
        at->seen++;
        if (at->seen < at->first || at->seen > at->last)
            continue;
        sim.total.injected++;
        sim.total.injected_call = self.call;
        if (at->sticky)
            self.fault = at->result;
        else
            failure = at->result;
    }
    return failure;
}

static bool has(unsigned needs, enum needs need) {
    return (needs & need) == need;
}

static CUresult check_thread(unsigned needs) {
    if (has(needs, UNSAFE_IN_CAPTURE))
        TRY(check_unsafe_call());
    if (!has(needs, NEEDS_CONTEXT) &&
        !(has(needs, MAY_NEED_CONTEXT) && sim.config.events_need_context))
        return CUDA_SUCCESS;
    struct device *device = current_device();
    if (!device)
        return REFUSE(CUDA_ERROR_INVALID_CONTEXT, "context", "no context is current");
    if (!device->stats.retains)
        return REFUSE(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context", "its context was released");
    return has(needs, USES_CONTEXT) ? check_health(device) : CUDA_SUCCESS;
}

static bool no_callback_holds_the_lock(const void *unused) {
    (void)unused;
    return !sim.config.callbacks_lock || !sim.calling || sim.calling->kind != OP_CALLBACK;
}

CUresult enter(enum call call, unsigned needs) {
    lock();
    self.call = call_name(call);
    self.device = NULL;
    sim.calls[call]++;
    sim.calls[CALL_ANY]++;
    TRY(check_process(call, needs));
    TRY(apply_injections(call));
    TRY(block_until(sim.devices, no_callback_holds_the_lock, NULL));
    return check_thread(needs);
}

void leave(const CUresult *entered) {
    (void)entered;
    struct device *device = self.device ? self.device : current_device();
    if (self.fault && device) {
        await_no_execution();
        raise_fault(device, self.fault);
    }
    if (self.enqueued && sim.config.timing == CUDASIM_AT_ONCE)
        run_what_can_run();
    if (self.enqueued && sim.ops)
        wake_engine();
    self.call = NULL;
    self.fault = CUDA_SUCCESS;
    self.enqueued = false;
    if (sim.call_watchers)
        announce_change();
    unlock();
}
