#include "io/prepare.h"

#include "io/budget.h"
#include "io/output.h"
#include "io/writer.h"
#include "pool/layer.h"

static const char prepare_tag;

/* Exit may have made the write ready, or ended it, before this cleanup runs. */
static void finish_preparing(void *arg, int status) {
    lp__write *write = arg;
    lp__io_lock();
    bool refused = write->stage == LP_WRITE_NEW;
    lp_task **parents = write->parents;
    size_t parent_count = write->parent_count;
    write->parents = NULL;
    write->parent_count = 0;
    lp__encoder_revoke(write);
    if (write->stage == LP_WRITE_WAITING && status) {
        lp__write_end(write, 0); /* its task inherits the failure, and so learns the origin */
        write->status = status;
    } else if (write->stage == LP_WRITE_WAITING) {
        lp__write_ready(write);
    }
    lp__io_unlock();

    LP_PAUSE("io.prepared");
    lp__release_all(parents, parent_count);
    if (refused)
        lp__write_free(write);
}

static int run_encoder(lp__write *write) {
    lp_output output = {.write = write};
    int status = write->encode(write->arg, &output);
    if (!status)
        status = output.status;
    /* lp_cancelled is also true if the encoder called lp_fail and returned 0. Its status stands. */
    if (!status && lp_cancelled())
        status = LP_ERR_CANCELLED;

    /* The bytes become ready here and not in the task's cleanup, which other encoders could
     * overtake while nothing was draining to hold them back. */
    lp__io_lock();
    lp__encoder_done(write, output.size);
    write->encoder_failed = status && status != LP_ERR_CANCELLED;
    bool ended = write->stage == LP_WRITE_ENDED;
    if (!status && !ended) {
        if (write->draft.file >= 0)
            write->backlog += output.patches.memory + output.tail.memory;
        lp__bytes_move(&write->copy, &output.patches);
        lp__bytes_move(&write->copy, &output.tail);
        lp__write_ready(write);
    }
    lp__budget_resume();
    lp__io_unlock();
    if (status || ended)
        lp__output_discard(&output);
    return ended ? LP_ERR_CANCELLED : status; /* the write's task already has the reason */
}

static int start_encoder(void *arg, lp_task *prepare) {
    lp__write *write = arg;
    lp__io_lock();
    bool wanted = write->stage == LP_WRITE_WAITING && !lp__cancel_requested(write->task);
    if (wanted && !lp__encoder_count())
        lp__writer_alert(); /* the first encoder starts the sweeps */
    bool now = wanted && lp__encoder_begin(write, prepare);
    lp__io_unlock();
    LP_PAUSE("io.encoder");
    if (!now)
        return wanted ? 0 : LP_ERR_CANCELLED;
    int status = run_encoder(write);
    if (!status)
        lp__complete_owned(prepare, 0, 0, NULL);
    return status;
}

int lp__prepare_submit(lp_pool *pool, lp__write *write, const lp_write_options *options,
                       lp_task **out) {
    lp_task_options task = {.after = options->after,
                            .after_count = options->after_count,
                            .cleanup = finish_preparing,
                            .group = &lp__no_scope,
                            .name = options->name,
                            .priority = write->encode ? options->priority : LP_PRIORITY_HIGH};
    if (!write->encode)
        return lp_submit(pool, NULL, write, &task, out);
    lp__ownership ownership = {.tag = &prepare_tag, .what = "encode", .subject = write->path};
    return lp__submit_owned(pool, start_encoder, write, &task, &ownership, out);
}
