/* Operations that write files. */
#include "stress/files.h"
#include "stress/oracle.h"
#include "stress/program.h"

#define MAX_SERIES 4

enum { THEN_NOTHING, THEN_WAIT, THEN_CANCEL };

/* The order of the writes to a path counts as an edge, so it has to follow the ranks. That is why
 * one step submits all the writes to its file. */
typedef struct series {
    unsigned length;
    bool faulty;
    struct {
        node *task;
        write_source source;
        unsigned then;
    } writes[MAX_SERIES];
} series;

static void run_series(const step *self) {
    const series *planned = self->object;
    test_file *file = file_open(planned->faulty);
    for (unsigned i = 0; i < planned->length; i++) {
        node *write = planned->writes[i].task;
        unsigned then = planned->writes[i].then;
        probe *after[MAX_NODE_PARENTS];
        task_plan plan = node_plan(write, after);
        plan.detached = !write->uses && then == THEN_NOTHING;
        probe *task = file_write(file, planned->writes[i].source, plan);
        release_parents(&plan);
        node_publish(write, task);
        if (then == THEN_WAIT)
            probe_wait(task);
        else if (then == THEN_CANCEL)
            probe_cancel(task);
        if (!task->plan.detached)
            probe_release(task);
    }
}

void op_writes(parser *from, step *out) {
    series *planned = round_alloc(sizeof *planned);
    *out = (step){.run = run_series, .object = planned};
    planned->length = 1 + read_below(from->in, MAX_SERIES);
    planned->faulty = read_one_in(from->in, 2);
    for (unsigned i = 0; i < planned->length; i++) {
        unsigned choice = read_byte(from->in);
        write_source source = (write_source)(choice % WRITE_SOURCES);
        node *write = parse_node(from, source == WRITE_ENCODED ? PROBE_FOREIGN : PROBE_BARRIER);
        write->plan.number = read_byte(from->in);
        offer_node(from, write);
        planned->writes[i].task = write;
        planned->writes[i].source = source;
        planned->writes[i].then = choice >= 232   ? THEN_CANCEL
                                  : choice >= 200 ? THEN_WAIT
                                                  : THEN_NOTHING;
    }
}

static void run_flush(const step *self) {
    (void)self;
    files_flush();
}

static void run_configure(const step *self) {
    files_configure(&(rng){self->operand});
}

/* A flush waits for writes of every rank, so it fits only outside tasks. */
void op_flush_or_budget(parser *from, step *out) {
    out->operand = read_byte(from->in);
    out->run = from->depth == 0 && out->operand % 4 == 0 ? run_flush : run_configure;
}
