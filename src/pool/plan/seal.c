#include "pool/plan/seal.h"

#include "base/alloc.h"
#include "pool/plan/batch.h"

typedef struct sealing {
    const lp_plan *plan;
    const uint32_t *first; /* see lp__plan_fuse */
    lp__replay *replays;
    uint32_t *children;
} sealing;

typedef void edge_fn(sealing *self, uint32_t parent, uint32_t edge);

/* The edges between batches and steps, the last child first. */
static void for_each_edge(sealing *self, edge_fn *call) {
    const lp_plan *plan = self->plan;
    for (uint32_t number = plan->step_count; number--;) {
        const lp__step *step = &plan->steps[number];
        for (uint32_t i = 0; i < step->parent_count; i++) {
            uint32_t edge = plan->parents[step->first_parent + i];
            uint32_t parent = self->first[edge & ~LP_ORDER_ONLY];
            if (parent != self->first[number])
                call(self, parent, self->first[number] | (edge & LP_ORDER_ONLY));
        }
    }
}

/* Until the edges are placed, `first_child` counts a step's children. */
static void count_edge(sealing *self, uint32_t parent, uint32_t edge) {
    self->replays[parent].first_child++;
    self->replays[edge & ~LP_ORDER_ONLY].count.parents++;
}

/* Each step's part of the array fills from its end. */
static void place_edge(sealing *self, uint32_t parent, uint32_t edge) {
    self->children[--self->replays[parent].first_child] = edge;
}

static bool is_only_a_call(const lp__step *step) {
    return step->work.kind == LP_TASK_PLAIN && !step->work.layer.type && !step->arg_size &&
           !step->cleanup && !step->pool && !step->priority;
}

static void link_steps(sealing *self) {
    uint32_t end = self->plan->step_count, placed = 0, roots = 0;
    lp__replay *replays = self->replays;
    for_each_edge(self, count_edge);
    for (uint32_t number = 0; number < end; number++) {
        bool is_sink = self->first[number] == number && !replays[number].first_child;
        replays[number].first_child = placed += replays[number].first_child + is_sink;
        if (is_sink)
            place_edge(self, number, end | LP_ORDER_ONLY);
        replays[end].count.parents += is_sink;
    }
    for_each_edge(self, place_edge);
    for (uint32_t number = 0; number < end; number++) {
        const lp__step *step = &self->plan->steps[number];
        lp__replay *replay = &replays[number];
        if (self->first[number] == number && !replay->count.parents)
            self->children[placed + roots++] = number;
        lp__step_count_init(&replay->count, replay->count.parents ? replay->count.parents : 1);
        replay->run = is_only_a_call(step) ? step->work.run.plain : NULL;
        replay->arg = step->arg;
    }
    lp__step_count_init(&replays[end].count, replays[end].count.parents);
    replays[end].first_child = placed;
    replays[end + 1].first_child = placed + roots;
}

int lp__plan_seal(lp_plan *plan) {
    size_t steps = plan->step_count;
    uint32_t *first = lp__alloc(steps * sizeof *first);
    sealing self = {plan, first, lp__alloc_zeroed((steps + 2) * sizeof(lp__replay)),
                    lp__alloc((plan->parent_count + 2 * steps) * sizeof(uint32_t))};
    int error = first && self.replays && self.children ? lp__plan_fuse(plan, first) : LP_ERR_MEMORY;
    if (error) {
        lp__free(self.replays);
        lp__free(self.children);
    } else {
        link_steps(&self);
        plan->replays = self.replays;
        plan->children = self.children;
    }
    lp__free(first);
    return error;
}
