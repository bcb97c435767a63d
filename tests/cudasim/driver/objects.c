/* Handles. One is a serial number and a place in a table, so a stale one never matches. */
#include "sim.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_OBJECTS = 1 << INDEX_BITS };

static struct object *table[MAX_OBJECTS];
static size_t used, first_gap;
static uintptr_t serial;

static const char *const kind_names[] = {
    [STREAM] = "a stream",
    [EVENT] = "an event",
    [MODULE] = "a module",
    [FUNCTION] = "a function",
    [LINK] = "a link state",
    [GRAPH] = "a graph",
    [EXECUTABLE_GRAPH] = "an executable graph",
    [DEVICE_MEMORY] = "device memory",
    [PINNED_MEMORY] = "pinned memory",
    [REGISTERED_MEMORY] = "registered memory",
};

static void count(const struct object *object, int change) {
    cudasim_stats *stats = &object->device->stats;
    stats->streams += (uint64_t)(object->kind == STREAM ? change : 0);
    stats->events += (uint64_t)(object->kind == EVENT ? change : 0);
    stats->modules += (uint64_t)(object->kind == MODULE ? change : 0);
    stats->graphs += (uint64_t)(object->kind == GRAPH ? change : 0);
    stats->executable_graphs += (uint64_t)(object->kind == EXECUTABLE_GRAPH ? change : 0);
}

void add_object(struct object *object, enum kind kind, struct device *device) {
    while (first_gap < used && table[first_gap])
        first_gap++;
    if (first_gap == MAX_OBJECTS)
        abort();
    used += first_gap == used;
    table[first_gap] = object;
    *object = (struct object){++serial << INDEX_BITS | first_gap, kind, device};
    count(object, 1);
}

void remove_object(struct object *object) {
    size_t index = object->handle % MAX_OBJECTS;
    table[index] = NULL;
    first_gap = index < first_gap ? index : first_gap;
    object->handle = 0;
    count(object, -1);
}

void *peek_object(uintptr_t handle) {
    struct object *object = table[handle % MAX_OBJECTS];
    return object && object->handle == handle ? object : NULL;
}

CUresult find_object(const void *handle, enum kind kind, void *out) {
    struct object *object = peek_object((uintptr_t)handle);
    if (!object || object->kind != kind)
        return REFUSE(CUDA_ERROR_INVALID_HANDLE, "handle", "%p is not %s, or no longer", handle,
                      kind_names[kind]);
    memcpy(out, &object, sizeof object);
    return check_health(object->device);
}

/* Functions and variables are part of their module. */
static bool is_resource_of(const struct object *object, const struct device *device) {
    return object && object->device == device && object->kind != FUNCTION &&
           !(object->kind == DEVICE_MEMORY && ((const struct region *)object)->in_module);
}

void list_objects(const struct device *device, struct text *text) {
    for (size_t i = 0; i < used && !device->stats.fault; i++)
        if (is_resource_of(table[i], device) &&
            table[i]->handle != (uintptr_t)device->default_stream)
            append(text, "leak: %s of device %d\n", kind_names[table[i]->kind], device->number);
}

void destroy_objects(const struct device *device) {
    for (size_t i = 0; i < used; i++) {
        struct object *object = table[i];
        if (!is_resource_of(object, device))
            continue;
        if (object->kind == STREAM) {
            remove_object(object); /* its slot keeps the record */
        } else if (object->kind == EVENT) {
            remove_object(object);
            free(object);
        } else if (object->kind == MODULE) {
            destroy_module((struct module *)object);
        } else if (object->kind == LINK) {
            destroy_link(object);
        } else if (object->kind == GRAPH || object->kind == EXECUTABLE_GRAPH) {
            abandon_capture((struct graph *)object);
            destroy_graph((struct graph *)object);
        } else {
            destroy_region((struct region *)object);
        }
    }
}
