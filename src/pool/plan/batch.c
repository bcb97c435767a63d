/* Each step gets a level that never falls along an edge, and rises along each edge that cannot lie
 * inside a batch. A batch is a connected set of steps on one level. A path that leaves it has
 * risen, so it cannot come back: batches make no cycle. */
#include "pool/plan/batch.h"

#include "base/alloc.h"

#define NONE UINT32_MAX

typedef struct place {
    uint32_t level, children;
    uint32_t next_on_level, level_head; /* the list of the steps whose first level is this index */
    /* Of a set's first step: the highest level that the set's children allow, and the lowest on
     * which it would join one of them. */
    uint32_t limit, joins_at;
    uint32_t index; /* in its batch; in a first step, it counts the batch's steps for a while */
} place;

typedef struct fusion {
    lp_plan *plan;
    uint32_t *first; /* a forest of sets, each rooted at its first step */
    place *places;
} fusion;

static uint32_t lower(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}

static const uint32_t *edges_of(const lp_plan *plan, uint32_t number) {
    return plan->parents + plan->steps[number].first_parent;
}

static bool may_fuse(const fusion *self, uint32_t edge, uint32_t child) {
    if (edge & LP_ORDER_ONLY)
        return false;
    const lp__step *from = &self->plan->steps[edge], *to = &self->plan->steps[child];
    const lp__step_kind *kind = &to->work.layer;
    return kind->key && from->work.layer.key == kind->key && from->work.layer.type == kind->type &&
           from->priority == to->priority &&
           (!kind->only_in_chains || (to->parent_count == 1 && self->places[edge].children == 1));
}

static uint32_t find(uint32_t *first, uint32_t number) {
    while (first[number] != number)
        number = first[number] = first[first[number]];
    return number;
}

/* ---- Levels ---- */

static void set_lowest_levels(fusion *self) {
    const lp_plan *plan = self->plan;
    for (uint32_t number = 0; number < plan->step_count; number++)
        self->places[number] = (place){.level_head = NONE, .limit = NONE, .joins_at = NONE};
    for (uint32_t i = 0; i < plan->parent_count; i++)
        self->places[plan->parents[i] & ~LP_ORDER_ONLY].children++;
    for (uint32_t number = 0; number < plan->step_count; number++) {
        place *own = &self->places[number];
        for (uint32_t i = 0; i < plan->steps[number].parent_count; i++) {
            uint32_t edge = edges_of(plan, number)[i];
            uint32_t level =
                self->places[edge & ~LP_ORDER_ONLY].level + !may_fuse(self, edge, number);
            own->level = level > own->level ? level : own->level;
        }
        own->next_on_level = self->places[own->level].level_head;
        self->places[own->level].level_head = number;
    }
}

static void join_sets(fusion *self) {
    const lp_plan *plan = self->plan;
    for (uint32_t number = 0; number < plan->step_count; number++)
        for (uint32_t i = 0; i < plan->steps[number].parent_count; i++) {
            uint32_t edge = edges_of(plan, number)[i];
            if (!may_fuse(self, edge, number) ||
                self->places[edge].level != self->places[number].level)
                continue;
            uint32_t a = find(self->first, edge), b = find(self->first, number);
            self->first[a] = self->first[b] = lower(a, b);
        }
    for (uint32_t number = 0; number < plan->step_count; number++)
        self->first[number] = self->first[self->first[number]];
}

/* From the top down, a set rises to a child's level if that joins the two, and if its other
 * children stay above it. So a memset with no parent joins the kernel that also follows the CPU. */
static void raise_to_children(fusion *self, uint32_t number) {
    const lp_plan *plan = self->plan;
    const place *set = &self->places[self->first[number]];
    place *own = &self->places[number];
    if (set->joins_at != NONE && set->joins_at == set->limit)
        own->level = set->limit;
    for (uint32_t i = 0; i < plan->steps[number].parent_count; i++) {
        uint32_t edge = edges_of(plan, number)[i], other = self->first[edge & ~LP_ORDER_ONLY];
        if (other == self->first[number])
            continue;
        place *parents = &self->places[other];
        bool fuses = may_fuse(self, edge, number);
        parents->limit = lower(parents->limit, own->level - !fuses);
        parents->joins_at = lower(parents->joins_at, fuses ? own->level : NONE);
    }
}

static void choose_sets(fusion *self) {
    set_lowest_levels(self);
    join_sets(self);
    for (uint32_t level = self->plan->step_count; level--;)
        for (uint32_t number = self->places[level].level_head; number != NONE;
             number = self->places[number].next_on_level)
            raise_to_children(self, number);
    join_sets(self);
}

/* ---- Batches ---- */

static bool collect_steps(fusion *self) {
    lp_plan *plan = self->plan;
    for (uint32_t number = 0; number < plan->step_count; number++)
        self->places[self->first[number]].index++;
    for (uint32_t number = 0; number < plan->step_count; number++) {
        const lp__step *step = &plan->steps[number];
        if (!step->work.layer.key)
            continue;
        lp__step_batch **batch = &plan->steps[self->first[number]].batch;
        size_t size = sizeof **batch + self->places[number].index * sizeof(uint32_t);
        if (!*batch && !(*batch = lp__alloc_zeroed(size)))
            return false;
        self->places[number].index = (*batch)->count;
        (*batch)->steps[(*batch)->count++] = number;
        (*batch)->has_chores |= step->cleanup || step->arg_size;
    }
    return true;
}

/* `steps` and `edges` have room for the whole plan's. */
static int build(const fusion *self, uint32_t first, lp__batch_step *steps, uint32_t *edges) {
    const lp_plan *plan = self->plan;
    lp__step_batch *batch = plan->steps[first].batch;
    for (uint32_t index = 0; index < batch->count; index++) {
        uint32_t number = batch->steps[index];
        const lp__step *step = &plan->steps[number];
        steps[index] = (lp__batch_step){step->work.layer.data, step->arg, step->name, edges, 0};
        for (uint32_t i = 0; i < step->parent_count; i++) {
            uint32_t parent = edges_of(plan, number)[i] & ~LP_ORDER_ONLY;
            if (self->first[parent] == first)
                edges[steps[index].parent_count++] = self->places[parent].index;
        }
        edges += steps[index].parent_count;
    }
    return plan->steps[first].work.layer.type->build(steps, batch->count, &batch->data);
}

static int build_all(fusion *self) {
    lp_plan *plan = self->plan;
    lp__batch_step *steps = lp__alloc(plan->step_count * sizeof *steps);
    uint32_t *edges = lp__alloc(plan->parent_count * sizeof *edges);
    int error = steps && edges && collect_steps(self) ? 0 : LP_ERR_MEMORY;
    for (uint32_t number = 0; number < plan->step_count; number++) {
        lp__step *step = &plan->steps[number];
        if (step->batch && (error || (error = build(self, number, steps, edges)))) {
            lp__free(step->batch);
            step->batch = NULL;
        }
    }
    if (error)
        lp__plan_drop_batches(plan);
    lp__free(steps);
    lp__free(edges);
    return error;
}

int lp__plan_fuse(lp_plan *plan, uint32_t *first) {
    bool has_key = false;
    for (uint32_t number = 0; number < plan->step_count; number++) {
        first[number] = number;
        has_key |= plan->steps[number].work.layer.key != NULL;
    }
    if (!has_key)
        return 0;
    fusion self = {plan, first, lp__alloc(plan->step_count * sizeof(place))};
    if (!self.places)
        return LP_ERR_MEMORY;
    choose_sets(&self);
    int error = build_all(&self);
    lp__free(self.places);
    return error;
}
