/* The gate: the task that follows a write's parents, and makes its bytes ready.
 *
 * Its callbacks take the lock first, so they find the write either entered or refused. */
#include "io/write.h"
#include "pool/layer.h"

static const char gate_tag;

/* Exit may have made the write ready, or ended it, before the gate came to that. */
static void close_gate(void *arg, int status) {
    lp__write *write = arg;
    lp__io_lock();
    bool refused = write->stage == LP_WRITE_NEW;
    lp_task **parents = write->parents;
    size_t parent_count = write->parent_count;
    write->parents = NULL;
    write->parent_count = 0;
    if (lp__io.granted == write)
        lp__io.granted = NULL;
    if (write->stage == LP_WRITE_WAITING && status) {
        lp__write_end(write, 0); /* its task inherits the failure, and so learns the origin */
        write->status = status;
    } else if (write->stage == LP_WRITE_WAITING) {
        lp__write_ready(write);
    }
    lp__io_unlock();

    LP_PAUSE("io.gate");
    lp__release_all(parents, parent_count);
    if (refused)
        lp__write_free(write);
}

static int run_encoder(lp__write *write) {
    lp_output output = {0};
    int status = write->encode(write->arg, &output);
    if (!status)
        status = output.status;
    /* This covers an encoder that called lp_fail and returned 0, whose own status then stands. */
    if (!status && lp_cancelled())
        status = LP_ERR_CANCELLED;

    /* The bytes become ready here and not in the gate's cleanup, which other encoders could
     * overtake while nothing was draining to hold them back. */
    lp__io_lock();
    lp__encoder_done(write, output.size);
    if (!status && write->stage == LP_WRITE_WAITING) {
        write->copy = output;
        output = (lp_output){0};
        lp__write_ready(write);
    }
    lp__budget_share();
    lp__io_unlock();
    lp__output_free(&output, false);
    return status;
}

static int start_encoder(void *arg, lp_task *gate) {
    lp__write *write = arg;
    lp__io_lock();
    bool wanted = write->stage == LP_WRITE_WAITING && !lp__cancel_requested(write->task);
    bool now = wanted && lp__encoder_begin(write, gate);
    lp__io_unlock();
    LP_PAUSE("io.encoder");
    if (!now)
        return wanted ? 0 : LP_ERR_CANCELLED;
    int status = run_encoder(write);
    if (!status)
        lp__complete_owned(gate, 0, 0, NULL);
    return status;
}

int lp__gate_submit(lp_pool *pool, lp__write *write, const lp_write_options *options,
                    lp_task **out) {
    lp_task_options gate = {.after = options->after,
                            .after_count = options->after_count,
                            .cleanup = close_gate,
                            .name = options->name,
                            .priority = write->encode ? options->priority : LP_PRIORITY_HIGH};
    if (!write->encode)
        return lp_submit(pool, NULL, write, &gate, out);
    lp__ownership ownership = {.tag = &gate_tag, .what = "encode", .subject = write->path};
    return lp__submit_owned(pool, start_encoder, write, &gate, &ownership, out);
}
