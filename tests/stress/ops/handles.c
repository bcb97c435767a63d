/* Operations on the handle of an earlier task. */
#include "stress/oracle.h"
#include "stress/program.h"

enum { WAIT, RELATED_WAIT, TIMED_WAIT, WATCH, INSPECT, CANCEL };

static void inspect(probe *task) {
    size_t done, total, units = task->plan.units;
    lp_task_progress(task->task, &done, &total);
    REQUIRE(done <= total && (!units || total == units), "result",
            "task %zu shows a progress of %zu of %zu", id_of(task), done, total);
    if (lp_task_state(task->task) == LP_STATE_RUNNING)
        REQUIRE(lp_task_state(task->task) >= LP_STATE_RUNNING, "result",
                "task %zu went back from running", id_of(task));
    probe_poll(task);
    /* Inside a task, the answer depends on the timing. */
    bool cancelled = lp_cancelled();
    if (!oracle_running()) {
        EXPECT(cancelled, false);
        EXPECT(lp_slot(), LP_ERR_STATE);
    }
}

static void run_on_handle(const step *self) {
    probe *task = node_take(self->node);
    if (!task)
        return;
    unsigned action = self->operand & 0xff;
    if (action == WAIT)
        probe_wait(task);
    else if (action == RELATED_WAIT)
        probe_wait_related(task);
    else if (action == TIMED_WAIT)
        probe_wait_for(task, self->operand >> 8);
    else if (action == WATCH)
        probe_watch(task);
    else if (action == INSPECT)
        inspect(task);
    else
        probe_cancel(task);
    probe_release(task);
}

static void parse_on_handle(parser *from, step *out, uint64_t operand) {
    *out = (step){.run = run_on_handle, .node = parse_reference(from), .operand = operand};
}

void op_wait(parser *from, step *out) {
    parse_on_handle(from, out, WAIT);
}

void op_related_wait(parser *from, step *out) {
    parse_on_handle(from, out, RELATED_WAIT);
}

void op_timed_wait(parser *from, step *out) {
    uint64_t root = read_byte(from->in);
    parse_on_handle(from, out, TIMED_WAIT | root * root * 4 << 8);
}

void op_watch(parser *from, step *out) {
    if (from->depth == 0 && from->unattended)
        parse_on_handle(from, out, WATCH);
}

void op_inspect(parser *from, step *out) {
    parse_on_handle(from, out, INSPECT);
}

void op_cancel(parser *from, step *out) {
    parse_on_handle(from, out, CANCEL);
}
