/* Happens-before. An operation follows the earlier ones of its stream, those that its stream waited
 * for, and those that any host thread had seen finish when it was enqueued. Work that merely
 * happened to run first, or shared a queue, does not count, so a race is flagged in every run.
 * Within one launch of a graph, only its edges count. */
#include "cudasim/kernel.h"
#include "sim.h"

#include <stdio.h>
#include <stdlib.h>

void merge(struct clock *into, const struct clock *other) {
    for (unsigned slot = 0; slot < sim.slots; slot++)
        if (into->at[slot] < other->at[slot])
            into->at[slot] = other->at[slot];
}

static bool precedes(struct point point, const struct clock *clock) {
    return point.number <= clock->at[point.slot];
}

/* Whether `point` is a node of the same launch as `op`, with a path to it. */
static bool is_ancestor(struct point point, const struct op *op) {
    struct replay *replay = op->replay;
    if (!replay || point.slot != replay->start.slot || point.number <= replay->start.number)
        return false;
    unsigned wanted = point.number - replay->start.number - 1, depth = 0;
    replay->search++;
    replay->stack[depth++] = op->point.number - replay->start.number - 1;
    while (depth) {
        unsigned index = replay->stack[--depth];
        if (index == wanted)
            return true;
        for (unsigned i = 0; i < replay->steps[index].parent_count; i++) {
            unsigned parent = replay->steps[index].parents[i];
            if (parent >= wanted && replay->steps[parent].searched != replay->search) {
                replay->steps[parent].searched = replay->search;
                replay->stack[depth++] = parent;
            }
        }
    }
    return false;
}

/* Nobody can see the work of a faulted device end, and none of it runs any more. */
static bool is_dead(unsigned slot) {
    return sim.streams[slot]->object.device->stats.fault != 0;
}

void note_use(struct clock *uses, struct point point) {
    if (!precedes(point, uses))
        uses->at[point.slot] = point.number;
}

void check_unused(const struct clock *uses, const struct clock *seen, const char *what) {
    for (unsigned slot = 0; slot < sim.slots; slot++) {
        if (uses->at[slot] > seen->at[slot] && !is_dead(slot)) {
            flag("in-use", "%s has a use on device %d that was not seen to end", what,
                 sim.streams[slot]->object.device->number);
            return;
        }
    }
}

/* What every operation, in flight or yet to come, follows. */
static struct clock common_past(void) {
    struct clock past = sim.observed;
    for (int i = 0; i < sim.config.devices; i++)
        for (int queue = 0; queue < sim.config.queues; queue++)
            for (const struct op *op = sim.devices[i].queues[queue].first; op; op = op->next)
                for (unsigned slot = 0; slot < sim.slots; slot++)
                    if (past.at[slot] > op->clock.at[slot])
                        past.at[slot] = op->clock.at[slot];
    return past;
}

static void make_room(struct region *region) {
    if (region->access_count < region->access_capacity)
        return;
    if (region->access_count) {
        struct clock past = common_past();
        size_t kept = 0;
        for (size_t i = 0; i < region->access_count; i++)
            if (!precedes(region->accesses[i].point, &past))
                region->accesses[kept++] = region->accesses[i];
        region->access_count = kept;
    }
    if (2 * region->access_count < region->access_capacity)
        return;
    region->access_capacity = region->access_capacity ? 2 * region->access_capacity : 16;
    region->accesses =
        reallocarray(region->accesses, region->access_capacity, sizeof(struct access));
    if (!region->accesses)
        abort();
}

static bool conflict(const struct access *a, const struct access *b) {
    return a->begin < b->end && b->begin < a->end &&
           (a->mode != b->mode || a->mode == CUDASIM_WRITE);
}

/* Whether all that conflicts with `old` also conflicts with `new`. */
static bool covers(const struct access *new, const struct access *old) {
    return new->begin <= old->begin && old->end <= new->end &&
           (new->mode == CUDASIM_WRITE || new->mode == old->mode);
}

void check_access(struct region *region, const struct op *op, size_t offset, size_t size,
                  int mode) {
    static const char *const verbs[] = {
        [CUDASIM_READ] = "read", [CUDASIM_WRITE] = "write", [CUDASIM_ATOMIC] = "atomic update"};
    struct access new = {.begin = offset, .end = offset + size, .mode = mode, .point = op->point};
    snprintf(new.by, sizeof new.by, "%s", op->name);
    bool flagged = false;
    size_t kept = 0;
    for (size_t i = 0; i < region->access_count; i++) {
        const struct access *old = &region->accesses[i];
        bool matters = conflict(old, &new) || covers(&new, old);
        bool ordered = matters && (precedes(old->point, &op->clock) || is_dead(old->point.slot) ||
                                   is_ancestor(old->point, op));
        if (!ordered && !flagged && conflict(old, &new)) {
            flag("race", "its %s of bytes %zu to %zu at %#lx is not ordered with a %s by %s",
                 verbs[mode], new.begin, new.end, (unsigned long)region->on_device.begin,
                 verbs[old->mode], old->by);
            flagged = true;
        }
        if (!ordered || !covers(&new, old))
            region->accesses[kept++] = *old;
    }
    region->access_count = kept;
    make_room(region);
    region->accesses[region->access_count++] = new;
    note_use(&region->uses, op->point);
}
