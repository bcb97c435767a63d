/* An output holds the end of the file in memory, and all of it unless it streams. One that streams
 * sends that tail to the I/O threads in batches, which they write to the draft at their offsets.
 * A draft has no name, so it need not wait for the earlier writes to its path: the encoder only
 * ever waits for the I/O threads, and never for a task. */
#include "io/output.h"

#include "io/budget.h"
#include "io/writer.h"

/* The first segment of a patch, which may well be a single number in a header. */
enum { SMALLEST_PATCH = 64 };

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

/* ---- Streaming ---- */

/* Why the write no longer wants bytes, or 0. */
static int refusal(const lp__write *write) {
    return write->stage == LP_WRITE_ENDED ? write->status : 0;
}

/* Has an I/O thread open the draft. Without one, the output stays in memory. */
static bool obtain_draft(lp_output *output) {
    lp__write *write = output->write;
    output->asked = true;
    lp__writer_serve_draft(write);
    while (write->scheduled)
        lp__condition_wait(&write->draft_progress, LP_FOREVER);
    return write->draft.file >= 0;
}

static int send_batch(lp_output *output) {
    lp__write *write = output->write;
    lp__io_lock();
    if (refusal(write) || !(output->asked || obtain_draft(output))) {
        output->batch = 0;
    } else {
        output->sent = output->size;
        output->batch = lp__budget_batch();
        write->backlog += output->patches.memory + output->tail.memory;
        lp__bytes_move(&write->copy, &output->patches);
        lp__bytes_move(&write->copy, &output->tail);
        lp__writer_serve_draft(write);
        while (!refusal(write) && !lp__encoder_may_stream(write))
            lp__condition_wait(&write->draft_progress, LP_FOREVER);
    }
    int status = refusal(write);
    lp__io_unlock();
    return status;
}

int lp_output_stream(lp_output *output) {
    if (!output)
        return LP_ERR_INVALID;
    if (!output->batch && !output->asked) {
        lp__io_lock();
        output->batch = lp__budget_batch();
        lp__io_unlock();
    }
    return output->status;
}

void lp__output_discard(lp_output *output) {
    lp__write *write = output->write;
    lp__bytes_free(&output->tail, false);
    lp__bytes_free(&output->patches, false);
    if (!output->asked)
        return;
    lp__bytes unwanted = {0};
    lp__io_lock();
    lp__bytes_move(&unwanted, &write->copy);
    while (write->scheduled)
        lp__condition_wait(&write->draft_progress, LP_FOREVER);
    lp__io_unlock();
    lp__bytes_free(&unwanted, false);
    lp__write_close_draft(write);
}

/* ---- Taking bytes ---- */

/* A patch that goes on where the last one ended is likely to go on further. */
static bool patch(lp_output *output, size_t offset, const char *source, size_t size) {
    const lp__file_segment *last = output->patches.last;
    size_t expected = last && last->offset + last->size == offset ? 2 * last->size : 0;
    return lp__bytes_add(&output->patches, offset, source, size,
                         expected > SMALLEST_PATCH ? expected : SMALLEST_PATCH);
}

/* Takes the first of the bytes: as many as go to one place, and fit in the batch. Returns how many,
 * or 0 if out of memory. */
static size_t put_some(lp_output *output, size_t offset, const char *source, size_t size) {
    size_t batch = output->batch ? output->batch : SIZE_MAX;
    if (offset < output->sent) {
        size = smaller(smaller(size, batch), output->sent - offset);
        return patch(output, offset, source, size) ? size : 0;
    }
    if (offset < output->size) {
        size = smaller(size, output->size - offset);
        lp__bytes_overwrite(&output->tail, offset, source, size);
        return size;
    }
    size_t held = output->size - output->sent;
    size = smaller(size, held < batch ? batch - held : batch);
    /* Each segment doubles the room, so that many small appends make few segments. */
    if (!lp__bytes_add(&output->tail, offset, source, size, smaller(offset, batch)))
        return 0;
    output->size += size;
    return size;
}

/* `offset` is at most the output's size. `source` is NULL for zeros, which only go at the end. */
static int put(lp_output *output, size_t offset, const char *source, size_t size) {
    for (size_t done = 0; done < size;) {
        size_t part = put_some(output, offset + done, source ? source + done : NULL, size - done);
        if (!part)
            return LP_ERR_MEMORY;
        done += part;
        size_t held = output->size - output->sent + output->patches.memory;
        int status = output->batch && held >= output->batch ? send_batch(output) : 0;
        if (status)
            return status;
    }
    return 0;
}

static int append(lp_output *output, const char *bytes, size_t size) {
    if (!bytes && size)
        return LP_ERR_INVALID;
    if (size > LP_MAX_WRITE_SIZE - output->position)
        return LP_ERR_LIMIT;
    int status = 0;
    if (size && output->position > output->size)
        status = put(output, output->size, NULL, output->position - output->size);
    if (!status)
        status = put(output, output->position, bytes, size);
    if (!status)
        output->position += size;
    return status;
}

int lp_output_append(lp_output *output, const void *bytes, size_t size) {
    if (!output)
        return LP_ERR_INVALID;
    if (!output->status)
        output->status = append(output, bytes, size);
    return output->status;
}

int lp_output_seek(lp_output *output, uint64_t position) {
    if (!output)
        return LP_ERR_INVALID;
    if (!output->status && position > LP_MAX_WRITE_SIZE)
        output->status = LP_ERR_LIMIT;
    if (!output->status)
        output->position = (size_t)position;
    return output->status;
}

uint64_t lp_output_tell(const lp_output *output) {
    return output ? output->position : 0;
}

uint64_t lp_output_size(const lp_output *output) {
    return output ? output->size : 0;
}
