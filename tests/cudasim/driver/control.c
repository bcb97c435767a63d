/* The test's side: cudasim.h. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

static struct device *end_of_devices(void) {
    return sim.devices + sim.config.devices;
}

static bool selects(int number, const struct device *device) {
    return number == CUDASIM_ALL || number == device->number;
}

static void lock_for_device(int number) {
    lock();
    if (number < CUDASIM_ALL || number >= sim.config.devices)
        flag("usage", "there is no device %d", number);
}

void cudasim_reset(const cudasim_config *config) {
    lock();
    drop_all_work();
    for (struct device *device = sim.devices; device < end_of_devices(); device++) {
        destroy_objects(device);
    }
    free_dead_regions();
    for (unsigned slot = 0; slot < sim.slots; slot++)
        free(sim.streams[slot]);
    memset(&sim, 0, sizeof sim);
    sim.under_test = true;
    forget_threads();
    configure(config ? config : &(cudasim_config){0});
    unlock();
}

/* ---- Holding work back ---- */

static void resume_and_unlock(void) {
    if (sim.config.timing == CUDASIM_AT_ONCE && !self.in_callback)
        run_what_can_run();
    wake_engine();
    announce_change();
    unlock();
}

static void set_hold(int number, bool held) {
    lock_for_device(number);
    for (struct device *device = sim.devices; device < end_of_devices(); device++) {
        if (selects(number, device))
            device->held = held;
    }
    resume_and_unlock();
}

void cudasim_hold(int device) {
    set_hold(device, true);
}

void cudasim_release(int device) {
    set_hold(device, false);
}

bool cudasim_step(void) {
    lock();
    bool stepped = step_despite_holds();
    resume_and_unlock();
    return stepped;
}

void cudasim_open_gate(int gate) {
    lock();
    if (gate >= 0 && gate < CUDASIM_MAX_GATES)
        sim.open_gates |= (uint64_t)1 << gate;
    else
        flag("usage", "there is no gate %d", gate);
    resume_and_unlock();
}

void cudasim_settle(void) {
    lock();
    while (sim.calling || !is_settled())
        await_change();
    unlock();
}

/* ---- Faults ---- */

void inject(const char *name, unsigned nth, unsigned times, int result, bool sticky) {
    enum call call;
    if (!find_call(name, &call))
        return;
    if (nth == 0 || result <= 0 || sim.injection_count == CUDASIM_MAX_INJECTIONS) {
        flag("usage", "an injection is malformed, or one too many");
        return;
    }
    sim.injections[sim.injection_count++] = (struct injection){
        .call = call,
        .first = nth,
        .last = times ? (uint64_t)nth + times - 1 : NEVER,
        .result = (CUresult)result,
        .sticky = sticky,
    };
}

void cudasim_fail(const char *call, unsigned nth, unsigned times, int result) {
    lock();
    inject(call, nth, times, result, false);
    unlock();
}

void cudasim_fault(const char *call, unsigned nth, int result) {
    lock();
    inject(call, nth, 1, result, true);
    unlock();
}

void cudasim_fault_now(int number, int result) {
    lock_for_device(number);
    await_no_execution();
    for (struct device *device = sim.devices; device < end_of_devices(); device++) {
        if (selects(number, device))
            raise_fault(device, (CUresult)result);
    }
    resume_and_unlock();
}

void cudasim_clear_injections(void) {
    lock();
    sim.injection_count = 0;
    unlock();
}

void cudasim_capture_globally(bool on) {
    lock();
    sim.capturing = on;
    unlock();
}

void cudasim_begin_exit(void) {
    lock();
    sim.exiting = true;
    announce_change();
    unlock();
}

/* ---- Observing ---- */

uint64_t cudasim_calls(const char *name) {
    enum call call;
    lock();
    uint64_t count = find_call(name, &call) ? sim.calls[call] : 0;
    unlock();
    return count;
}

void cudasim_await_calls(const char *name, uint64_t count) {
    enum call call;
    lock();
    sim.call_watchers++;
    while (find_call(name, &call) && sim.calls[call] < count)
        await_change();
    sim.call_watchers--;
    unlock();
}

static void add_stats(cudasim_stats *sum, const cudasim_stats *part) {
    sum->retains += part->retains;
    sum->streams += part->streams;
    sum->events += part->events;
    sum->modules += part->modules;
    sum->graphs += part->graphs;
    sum->executable_graphs += part->executable_graphs;
    sum->device_bytes += part->device_bytes;
    sum->kernels += part->kernels;
    sum->uploads += part->uploads;
    sum->downloads += part->downloads;
    sum->copies += part->copies;
    sum->pageable_copies += part->pageable_copies;
    sum->stream_waits += part->stream_waits;
    sum->cross_device_waits += part->cross_device_waits;
    sum->blocked += part->blocked;
    sum->total_blocked += part->total_blocked;
    sum->fault = sum->fault ? sum->fault : part->fault;
}

cudasim_stats cudasim_get_stats(int number) {
    lock_for_device(number);
    cudasim_stats stats = sim.total;
    for (struct device *device = sim.devices; device < end_of_devices(); device++) {
        if (number == CUDASIM_ALL)
            add_stats(&stats, &device->stats);
        else if (number == device->number)
            stats = device->stats;
    }
    unlock();
    return stats;
}

int cudasim_context_depth(void) {
    lock();
    int depth = self.depth;
    unlock();
    return depth;
}

void list_leaks(struct text *text) {
    *text = sim.leaks;
    if (sim.pushes)
        append(text, "leak: %ld pushed contexts were not popped\n", sim.pushes);
    for (struct device *device = sim.devices; device < end_of_devices(); device++) {
        if (device->stats.retains)
            append(text, "leak: device %d is still retained\n", device->number);
        list_objects(device, text);
    }
}

static _Thread_local struct text report;

const char *cudasim_violations(void) {
    lock();
    report = sim.violations;
    unlock();
    return report.bytes;
}

const char *cudasim_leaks(void) {
    lock();
    list_leaks(&report);
    unlock();
    return report.bytes;
}

void cudasim_clear_violations(void) {
    lock();
    sim.violations = (struct text){0};
    unlock();
}
