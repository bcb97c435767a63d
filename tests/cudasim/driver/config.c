/* Settings: their defaults, their text form, and the environment. */
#include "sim.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct field {
    const char *name;
    size_t offset;
};

#define FIELD(name)                                                                                \
    { #name, offsetof(cudasim_config, name) }
static const struct field config_fields[] = {
    FIELD(profile),
    FIELD(driver_version),
    FIELD(devices),
    FIELD(no_jit),
    FIELD(no_graphs),
    FIELD(default_stream),
    FIELD(pinned_mib),
    FIELD(seed),
    FIELD(timing),
    FIELD(max_delay_us),
    FIELD(kernel_us),
    FIELD(quiet_us),
    FIELD(patient),
    FIELD(deadlock_ms),
    FIELD(fail_on_leaks),
    FIELD(queues),
    FIELD(queue_depth),
    FIELD(pageable_waits),
    FIELD(free_waits),
    FIELD(pinning_waits),
    FIELD(module_waits),
    FIELD(callbacks_lock),
    FIELD(events_need_context),
    FIELD(register_by_page),
    FIELD(partly_pinned_fails),
    FIELD(refuses_pitches),
    FIELD(refuses_updates),
    FIELD(fault_hits_process),
    FIELD(fault_delay),
    FIELD(release_clears_fault),
    FIELD(waiter),
    FIELD(exits_late),
    {0},
};

#undef FIELD
#define FIELD(name)                                                                                \
    { #name, offsetof(cudasim_device, name) }
static const struct field device_fields[] = {
    FIELD(arch),
    FIELD(memory_mib),
    FIELD(speed_percent),
    FIELD(compute_mode),
    FIELD(taken),
    FIELD(watchdog),
    FIELD(watchdog_ms),
    FIELD(integrated),
    FIELD(no_pools),
    FIELD(no_register),
    FIELD(no_readonly_register),
    FIELD(no_write_value),
    FIELD(peers),
    FIELD(max_threads),
    FIELD(max_shared),
    FIELD(pci_bus),
    {0},
};

void cudasim_shuffle(cudasim_config *config, int seed) {
    uint64_t state = (uint64_t)seed;
    int *switches[] = {
        &config->timing,
        &config->pageable_waits,
        &config->free_waits,
        &config->pinning_waits,
        &config->module_waits,
        &config->callbacks_lock,
        &config->events_need_context,
        &config->register_by_page,
        &config->partly_pinned_fails,
        &config->fault_hits_process,
        &config->release_clears_fault,
        &config->exits_late,
    };
    for (size_t i = 0; i < COUNT_OF(switches); i++)
        *switches[i] = (int)(next_random(&state) % 2);
    config->seed = seed;
    config->queues = (int[]){1, 2, 8}[next_random(&state) % 3];
    config->queue_depth = (int[]){4, 32, 1024}[next_random(&state) % 3];
    config->fault_delay = (int[]){0, 1, 8}[next_random(&state) % 3];
    config->waiter = (int)(next_random(&state) % 3);
    config->quiet_us = (int[]){0, 100, 400}[next_random(&state) % 3];
    config->refuses_pitches = (int)(next_random(&state) % 2);
    config->refuses_updates = (int)(next_random(&state) % 2);
}

static bool parse_number(const char *text, int *out) {
    char *end;
    long value = text ? strtol(text, &end, 0) : 0;
    if (!text || end == text || *end || value < INT_MIN || value > INT_MAX)
        return false;
    *out = (int)value;
    return true;
}

static bool set_field(void *record, const struct field *field, const char *name, int value) {
    while (field->name && strcmp(field->name, name) != 0)
        field++;
    if (field->name)
        memcpy((char *)record + field->offset, &value, sizeof value);
    return field->name != NULL;
}

/* `which` is what follows "device": a number, or nothing for all. */
static bool set_devices(cudasim_config *config, const char *which, const char *name, int value) {
    int first = 0;
    if (*which && (!parse_number(which, &first) || first < 0 || first >= CUDASIM_MAX_DEVICES))
        return false;
    for (int i = first; i < (*which ? first + 1 : CUDASIM_MAX_DEVICES); i++)
        if (!set_field(&config->device[i], device_fields, name, value))
            return false;
    return true;
}

static bool set_text(char *field, size_t size, const char *value) {
    return value && (size_t)snprintf(field, size, "%s", value) < size;
}

static bool set(cudasim_config *config, char *name, const char *text) {
    int value;
    if (strcmp(name, "missing") == 0)
        return set_text(config->missing, sizeof config->missing, text);
    if (!parse_number(text, &value))
        return false;
    if (strcmp(name, "shuffle") == 0) {
        cudasim_shuffle(config, value);
        return true;
    }
    const char *owner = strsep(&name, ".");
    if (!name)
        return set_field(config, config_fields, owner, value);
    size_t length = strlen("device");
    return strncmp(owner, "device", length) == 0 &&
           set_devices(config, owner + length, name, value);
}

static bool parse_injection(char *text, bool sticky) {
    const char *call = strsep(&text, ":");
    int nth, result, times = 1;
    if (!parse_number(strsep(&text, ":"), &nth) || !parse_number(strsep(&text, ":"), &result) ||
        (text && !parse_number(text, &times)))
        return false;
    inject(*call ? call : NULL, (unsigned)nth, (unsigned)times, result, sticky);
    return true;
}

static bool parse(cudasim_config *config, const char *settings, bool with_injections) {
    char *copy = strdup(settings), *rest = copy;
    bool understood = copy != NULL;
    for (char *value; understood && (value = strsep(&rest, ","));) {
        char *name = strsep(&value, "=");
        bool sticky = strcmp(name, "fault") == 0;
        if (with_injections && (sticky || strcmp(name, "fail") == 0))
            understood = parse_injection(value, sticky);
        else if (*name || value)
            understood = set(config, name, value);
    }
    free(copy);
    return understood;
}

bool cudasim_parse(cudasim_config *config, const char *settings) {
    return parse(config, settings, false);
}

/* An entry is an index or a UUID, which may be cut short. */
static struct device *named_device(const char *entry) {
    int number = -1, matches = 0;
    if (parse_number(entry, &number))
        return number >= 0 && number < sim.config.devices ? &sim.devices[number] : NULL;
    for (int i = 0; i < sim.config.devices; i++) {
        char uuid[48];
        snprintf(uuid, sizeof uuid, "GPU-%02x515151-5151-5151-5151-515151515151", (unsigned)i);
        if (strlen(entry) > strlen("GPU-") && strncmp(uuid, entry, strlen(entry)) == 0) {
            number = i;
            matches++;
        }
    }
    return matches == 1 ? &sim.devices[number] : NULL;
}

static void show(struct device *device) {
    device->ordinal = sim.visible_count;
    sim.visible[sim.visible_count++] = device;
}

static void choose_visible_devices(void) {
    char list[sizeof sim.config.visible_devices + 1] = "", *rest = list;
    memcpy(list, sim.config.visible_devices, sizeof sim.config.visible_devices);
    for (int i = 0; !*list && i < sim.config.devices; i++)
        show(&sim.devices[i]);
    while (rest) {
        struct device *device = named_device(strsep(&rest, ","));
        if (!device || device->ordinal >= 0)
            return;
        show(device);
    }
}

static int in_range(const char *name, int value, int fallback, int limit) {
    if (value < 0 || value > limit)
        flag("usage", "%s must be at most %d, and is %d", name, limit, value);
    return value > 0 && value <= limit ? value : fallback;
}

#define DEFAULT(name, fallback, limit)                                                             \
    sim.config.name = in_range(#name, config->name, fallback, limit)

void configure(const cudasim_config *config) {
    sim.configured = true;
    sim.config = *config;
    DEFAULT(driver_version, 13000, INT_MAX);
    DEFAULT(devices, 1, CUDASIM_MAX_DEVICES);
    DEFAULT(deadlock_ms, 30000, INT_MAX);
    DEFAULT(queues, 8, CUDASIM_MAX_QUEUES);
    DEFAULT(queue_depth, 1024, INT_MAX);
    sim.config.max_delay_us = config->max_delay_us ? config->max_delay_us : 200;
    sim.random = (uint64_t)config->seed;
    for (int i = 0; i < CUDASIM_MAX_DEVICES; i++) {
        fill_device_defaults(&sim.config.device[i], i);
        sim.devices[i] =
            (struct device){.model = &sim.config.device[i], .number = i, .ordinal = -1};
    }
    choose_visible_devices();
}

void configure_from_environment(void) {
    cudasim_config config = {.patient = 1};
    const char *settings = getenv("CUDASIM"), *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (settings && !parse(&config, settings, true)) {
        fprintf(stderr, "cudasim: cannot understand CUDASIM=%s\n", settings);
        _exit(CUDASIM_EXIT_STATUS);
    }
    if (visible)
        set_text(config.visible_devices, sizeof config.visible_devices, *visible ? visible : "-1");
    configure(&config);
}
