/* Operations on a group. Tasks join one through their options. */
#include "stress/oracle.h"
#include "stress/program.h"

#define MEMBERS_CHECKED 16

typedef struct group_wait {
    probe *group;
    node *members[MEMBERS_CHECKED];
    size_t count;
} group_wait;

static void run_group_wait(const step *self) {
    const group_wait *wait = self->object;
    probe *submitted[MEMBERS_CHECKED];
    size_t count = 0;
    for (size_t i = 0; i < wait->count; i++) {
        submitted[count] = node_take(wait->members[i]);
        count += submitted[count] != NULL;
    }
    (self->operand ? probe_wait_group_related : probe_wait_group)(wait->group, submitted, count);
}

void op_group_wait(parser *from, step *out) {
    probe **open = &from->groups[read_below(from->in, COUNT_OF(from->groups))];
    if (!*open)
        return;
    group_wait *wait = round_alloc(sizeof *wait);
    wait->group = *open;
    for (unsigned i = from->node_count; i-- && wait->count < MEMBERS_CHECKED;)
        if (from->nodes[i]->plan.group == *open)
            wait->members[wait->count++] = from->nodes[i];
    /* A later member would have a higher rank than the task that waits. */
    if (from->depth)
        *open = NULL;
    *out = (step){.run = run_group_wait, .object = wait, .operand = read_one_in(from->in, 4)};
}

static void run_group_cancel(const step *self) {
    probe_cancel(self->object);
}

void op_group_cancel(parser *from, step *out) {
    probe **open = &from->groups[read_below(from->in, COUNT_OF(from->groups))];
    if (!*open)
        return;
    *out = (step){.run = run_group_cancel, .object = *open};
    /* If it stayed open each time, most members of a long program would be skipped. */
    if (!read_one_in(from->in, 4))
        *open = NULL;
}
