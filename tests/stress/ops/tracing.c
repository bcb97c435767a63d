/* An operation that starts or stops a trace, or dumps the tasks, while others run. */
#include "stress/oracle.h"
#include "stress/program.h"

#include <pool/trace.h>

/* Room for all that a round can record, so that no warning reaches the log. */
#define TRACE_BYTES ((size_t)1 << 30)

static void dump(lp_dump_format format) {
    FILE *nowhere = fopen("/dev/null", "w");
    REQUIRE(nowhere, "tracing", "cannot open /dev/null");
    int status = lp_dump(nowhere, format);
    REQUIRE(status == 0 || status == LP_ERR_STATE, "tracing", "lp_dump gave %d", status);
    (void)fclose(nowhere);
}

/* Whoever starts a trace ends it, so that none lasts into the next round. */
static void run_trace(const step *self) {
    int status = lp_trace_start("/dev/null", TRACE_BYTES);
    REQUIRE(status == 0 || status == LP_ERR_STATE, "tracing", "lp_trace_start gave %d", status);
    const step *inner = self->object;
    if (inner->run)
        inner->run(inner);
    dump((lp_dump_format)self->operand);
    if (status == 0)
        EXPECT(lp_trace_stop(), 0);
}

void op_trace(parser *from, step *out) {
    static op_fn *const traced[] = {op_call, op_loop, op_parallel_for, op_manual, op_wait};
    step *inner = round_alloc(sizeof *inner);
    *out = (step){.run = run_trace, .object = inner, .operand = read_below(from->in, 2)};
    traced[read_below(from->in, COUNT_OF(traced))](from, inner);
}
