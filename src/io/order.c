/* The stages of a write, and the order of the writes to one path.
 *
 * The unended writes to a path form a chain. Only the first may be queued for an I/O thread, and a
 * write is *draining* once it and all before it are ready. The chain decides when bytes are
 * written. The tasks have the same order through `ordered_after`, which lets a waiter help the
 * earlier ones. */
#include "base/alloc.h"
#include "io/write.h"
#include "pool/layer.h"

#include <string.h>

enum { FIRST_BUCKETS = 16 };

/* ---- The last write to each path ---- */

/* FNV-1a, folded so that the low bits depend on all the others. */
static size_t hash_path(const char *path) {
    uint64_t hash = 0xcbf29ce484222325;
    for (; *path; path++)
        hash = (hash ^ (unsigned char)*path) * 0x100000001b3;
    return (size_t)(hash ^ hash >> 32);
}

/* Where the table points to the last write to this one's path, or would. */
static lp__write **find_entry(const lp__write *write) {
    lp__write **entry = &lp__io.buckets[write->hash & (lp__io.bucket_count - 1)];
    while (*entry && ((*entry)->hash != write->hash || strcmp((*entry)->path, write->path) != 0))
        entry = &(*entry)->same_bucket;
    return entry;
}

/* Makes `last` the last write to the path of `write`. NULL removes the path. */
static void set_last(const lp__write *write, lp__write *last) {
    lp__write **entry = find_entry(write);
    lp__write *rest = *entry ? (*entry)->same_bucket : NULL;
    lp__io.paths += (size_t)(last != NULL) - (size_t)(*entry != NULL);
    if (last)
        last->same_bucket = rest;
    *entry = last ? last : rest;
}

/* Without memory, the old table stays. */
static void resize_table(size_t count) {
    lp__write **buckets = lp__alloc_zeroed(count * sizeof *buckets);
    if (!buckets)
        return;
    for (size_t i = 0; i < lp__io.bucket_count; i++) {
        for (lp__write *write; (write = lp__io.buckets[i]);) {
            lp__io.buckets[i] = write->same_bucket;
            write->same_bucket = buckets[write->hash & (count - 1)];
            buckets[write->hash & (count - 1)] = write;
        }
    }
    lp__free(lp__io.buckets);
    lp__io.buckets = buckets;
    lp__io.bucket_count = count;
}

int lp__order_prepare(lp__write *write) {
    if (lp__io.paths >= lp__io.bucket_count)
        resize_table(lp__io.bucket_count ? 2 * lp__io.bucket_count : FIRST_BUCKETS);
    if (!lp__io.buckets)
        return LP_ERR_MEMORY;
    write->hash = hash_path(write->path);
    write->earlier = *find_entry(write);
    return 0;
}

/* ---- The chain ---- */

/* Passes on what follows from the write being ready, or from an earlier one having left. */
static void advance(lp__write *write) {
    if (write->stage == LP_WRITE_READY && !write->earlier) {
        lp__list_append(&lp__io.queue, &write->in_line);
        lp__threads_alert();
    }
    if (write->earlier && !write->earlier->draining)
        return;
    for (; write && write->stage == LP_WRITE_READY && !write->draining; write = write->later)
        lp__budget_set_draining(write, true);
}

static void leave_chain(lp__write *write) {
    if (write->earlier)
        write->earlier->later = write->later;
    if (write->later) {
        write->later->earlier = write->earlier;
        advance(write->later);
    } else {
        set_last(write, write->earlier);
    }
    if (!lp__io.paths && lp__io.bucket_count > FIRST_BUCKETS)
        resize_table(FIRST_BUCKETS);
}

/* ---- The stages ---- */

void lp__write_enter(lp__write *write) {
    write->stage = LP_WRITE_WAITING;
    write->number = ++lp__io.submitted;
    write->pins = 1; /* until its cleanup */
    lp__io.unended++;
    lp__list_append(&lp__io.all, &write->in_all);
    if (write->earlier)
        write->earlier->later = write;
    set_last(write, write);
    lp__budget_set_draining(write, false);
}

void lp__write_ready(lp__write *write) {
    write->stage = LP_WRITE_READY;
    advance(write);
}

void lp__write_end(lp__write *write, int status) {
    write->stage = LP_WRITE_ENDED;
    write->status = status;
    leave_chain(write);
    lp__budget_lift(write);
    lp__encoder_review(write);
    if (write->later)
        lp__encoder_review(write->later);
    lp__budget_share();
    if (--lp__io.unended == 0)
        lp__event_wake(&lp__io.work); /* the last thread may leave now */

    char message[LP_WRITE_MESSAGE_SIZE];
    if (write->error.code)
        lp__write_describe(write, status, message);
    lp__complete_owned(write->task, status, write->error.code, write->error.code ? message : NULL);
}
