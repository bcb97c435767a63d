/* An encoder's output seeks as a file does. One that streams takes little memory, and keeps all the
 * promises of any other write. */
#include "io/support/files.h"

#include <sys/resource.h>

FILE_SUITE("seeking and streaming")

#define FILE_TEST(name) SHAPE_TEST(name, TWO_THREADS)

static void expect_only_old_file(void) {
    EXPECT(holds("file", "old"));
    EXPECT_EQ(count_entries("."), 1);
    EXPECT_EQ(open_files(), 0);
}

/* The smallest budget gives the smallest batches, of 4 KiB. */
static void stream_at_once(void) {
    CONFIGURE(.budget = 1);
}

enum { GREETING_SIZE = 20000 };
static char greeting[GREETING_SIZE + 1];

__attribute__((constructor)) static void make_greeting(void) {
    for (int i = 0; i < GREETING_SIZE; i++)
        greeting[i] = "hello world"[i % 11];
}

/* Streams the greeting with its start last. With a gate as `arg`, it passes that in between. */
static int stream_greeting(void *gate, lp_output *output) {
    lp_output_stream(output);
    lp_output_append(output, ".....", 5);
    lp_output_append(output, greeting + 5, GREETING_SIZE - 5);
    if (gate)
        pass_gate(gate);
    lp_output_seek(output, 0);
    return lp_output_append(output, greeting, 5);
}

/* Returns once the encoder is at the gate, and so has opened its draft if it can. */
static lp_task *start_greeting(const char *path, struct gate *gate) {
    lp_task *write = ENCODE(path, stream_greeting, gate);
    await_count(&gate->entered, 1);
    return write;
}

static int finish_greeting(lp_task *write, struct gate *gate) {
    gate->open = 1;
    return lp_wait(write);
}

/* ---- Seeking ---- */

enum { IN_MEMORY, STREAMS, STREAMS_SMALL_BATCHES, STREAMS_LATE, NO_UNNAMED_DRAFTS, NO_LINKS, WAYS };

static int limit_file_system(struct call *call) {
    if (variant == NO_UNNAMED_DRAFTS && opens_unnamed_file(call))
        return ENOTSUP;
    return variant == NO_LINKS && is_call(call, "linkat") ? EPERM : 0;
}

enum { MODEL_SIZE = 6 << 20, STEPS = 600 };
static char model[MODEL_SIZE];
static size_t model_size;

static size_t below(size_t limit) {
    static unsigned seed = 1;
    return (size_t)rand_r(&seed) % limit;
}

/* Appends of all sizes at the end, at the start, after the last one, anywhere, and past the end. */
static int seek_around(void *text, lp_output *output) {
    size_t position = 0;
    for (int step = 0; step < STEPS; step++) {
        if (variant != IN_MEMORY && step == (variant == STREAMS_LATE ? STEPS / 2 : 0))
            EXPECT_OK(lp_output_stream(output));
        size_t places[] = {model_size, 0, position, below(model_size + 1),
                           model_size + below(9000)};
        size_t size = 1 + below((size_t)1 << (step % 200 == 100 ? 21 : below(16)));
        position = places[below(LENGTH(places))];
        position = position + size <= MODEL_SIZE ? position : MODEL_SIZE - size;
        const char *bytes = (char *)text + below(100);
        EXPECT_OK(lp_output_seek(output, position));
        EXPECT_OK(lp_output_append(output, bytes, size));
        memcpy(model + position, bytes, size);
        position += size;
        model_size = position > model_size ? position : model_size;
        EXPECT_EQ(lp_output_tell(output), position);
        EXPECT_EQ(lp_output_size(output), model_size);
    }
    return 0;
}

VARIANT_TEST(any_seeks_give_what_a_file_would, WAYS) {
    static char found[MODEL_SIZE + 1];
    CONFIGURE(.budget = variant == STREAMS_SMALL_BATCHES ? 5000 : 0);
    set_call_hook(limit_file_system);
    EXPECT_OK(lp_wait(ENCODE("file", seek_around, (void *)letters(3 * MIB, 0))));
    EXPECT_EQ(open_files(), 0);
    EXPECT_EQ(count_entries("."), 1);
    EXPECT_EQ(status_of("file").st_mode & 0777, 0644);
    EXPECT_GE(model_size, 3 * MIB);
    EXPECT_EQ(read(open("file", O_RDONLY), found, sizeof found), model_size);
    EXPECT(memcmp(found, model, model_size) == 0);
}

static int seek_without_writing(void *unused, lp_output *output) {
    (void)unused;
    lp_output_append(output, "text", 4);
    EXPECT_OK(lp_output_seek(output, LP_MAX_WRITE_SIZE));
    EXPECT_OK(lp_output_append(output, "", 0));
    EXPECT_EQ(lp_output_tell(output), LP_MAX_WRITE_SIZE);
    return 0;
}

FILE_TEST(a_seek_alone_adds_nothing) {
    EXPECT_OK(lp_wait(ENCODE("file", seek_without_writing, NULL)));
    EXPECT(holds("file", "text"));
}

static int go_too_far(void *by_seeking, lp_output *output) {
    EXPECT_EQ(lp_output_seek(output, by_seeking ? UINT64_MAX : LP_MAX_WRITE_SIZE),
              by_seeking ? LP_ERR_LIMIT : 0);
    EXPECT_EQ(lp_output_append(output, "x", 1), LP_ERR_LIMIT);
    EXPECT_EQ(lp_output_seek(output, 0), LP_ERR_LIMIT);
    EXPECT_EQ(lp_output_stream(output), LP_ERR_LIMIT);
    return 0;
}

FILE_TEST(misuse_is_refused) {
    put_file("file", "old");
    EXPECT_EQ(lp_wait(ENCODE("file", go_too_far, NULL)), LP_ERR_LIMIT);
    EXPECT_EQ(lp_wait(ENCODE("file", go_too_far, model)), LP_ERR_LIMIT);
    expect_only_old_file();
    EXPECT_EQ(lp_output_seek(NULL, 0), LP_ERR_INVALID);
    EXPECT_EQ(lp_output_stream(NULL), LP_ERR_INVALID);
    EXPECT_EQ(lp_output_tell(NULL) + lp_output_size(NULL), 0);
}

/* ---- Memory ---- */

static counter written;

static int count_written(struct call *call) {
    written += (long)call->size;
    return 0;
}

static int stream_and_measure(void *most_ahead, lp_output *output) {
    lp_output_stream(output);
    for (long sent = 0; sent < 40 * (long)MIB;) {
        EXPECT_OK(lp_output_append(output, model, MODEL_SIZE));
        sent += MODEL_SIZE;
        EXPECT_GE(written + *(long *)most_ahead, sent);
    }
    return 0;
}

VARIANT_TEST(a_stream_is_never_far_ahead_of_the_disk_and_is_written_once, 2) {
    long most_ahead = variant ? 3 * MIB : 18 * MIB;
    CONFIGURE(.budget = variant ? 2 * MIB : 0);
    set_call_hook(count_written);
    EXPECT_OK(lp_wait(ENCODE("file", stream_and_measure, &most_ahead)));
    EXPECT_EQ(status_of("file").st_size, 7 * MODEL_SIZE);
    EXPECT_EQ(written, 7 * MODEL_SIZE);
}

static int append_with_no_disk(void *unused, lp_output *output) {
    (void)unused;
    for (int i = 0; i < 4; i++)
        EXPECT_OK(lp_output_append(output, model, MODEL_SIZE));
    lp_output_seek(output, 0);
    lp_output_append(output, "x", 1);
    EXPECT_EQ(open_files(), 0);
    resume_disk();
    return 0;
}

FILE_TEST(an_output_that_has_not_asked_to_stream_never_blocks) {
    stream_at_once();
    stall_disk();
    EXPECT_OK(lp_wait(ENCODE("slow", append_with_no_disk, NULL)));
}

/* ---- Targets ---- */

FILE_TEST(the_old_file_stays_until_the_end_and_gives_its_mode) {
    static struct gate gate;
    stream_at_once();
    put_file("file", "old");
    lp_task *write = start_greeting("file", &gate);
    EXPECT(holds("file", "old"));
    EXPECT_EQ(count_entries("."), 1);
    EXPECT_EQ(open_files(), 1);
    EXPECT_OK(chmod("file", 0640));
    EXPECT_OK(finish_greeting(write, &gate));
    EXPECT(holds("file", greeting));
    EXPECT_EQ(status_of("file").st_mode & 0777, 0640);
    EXPECT_EQ(open_files(), 0);
}

FILE_TEST(a_target_that_goes_meanwhile_is_made_as_a_new_file) {
    static struct gate gate;
    stream_at_once();
    put_file("file", "old");
    lp_task *write = start_greeting("file", &gate);
    EXPECT_OK(unlink("file"));
    EXPECT_OK(finish_greeting(write, &gate));
    EXPECT(holds("file", greeting));
    EXPECT_EQ(status_of("file").st_mode & 0777, 0644);
}

FILE_TEST(a_target_that_becomes_a_fifo_gets_the_draft) {
    static struct gate gate;
    stream_at_once();
    lp_task *write = start_greeting("file", &gate);
    int fifo = open_new_fifo("file");
    EXPECT_OK(finish_greeting(write, &gate));
    expect_to_read(fifo, greeting);
}

FILE_TEST(fifos_and_descriptors_get_the_final_bytes_in_order) {
    stream_at_once();
    int fifo = open_new_fifo("fifo"), file = open("file", O_WRONLY | O_CREAT, 0600);
    EXPECT_OK(lp_wait(ENCODE("fifo", stream_greeting, NULL)));
    expect_to_read(fifo, greeting);
    EXPECT_EQ(write(file, "> ", 2), 2);
    EXPECT_OK(lp_wait(ENCODE(numbered("/dev/fd/", file), stream_greeting, NULL)));
    char *found = read_all(open("file", O_RDONLY));
    EXPECT(strncmp(found, "> ", 2) == 0 && strcmp(found + 2, greeting) == 0);
    free(found);
}

static int stream_and_count(void *finished, lp_output *output) {
    lp_output_stream(output);
    lp_output_append(output, letters(20 * MIB, 1), 20 * MIB);
    return count_call(finished);
}

/* In the second variant, only the earlier write makes the folder, so there can be no draft. */
VARIANT_TEST(a_stream_neither_waits_for_an_earlier_write_nor_overtakes_it, 2) {
    static counter finished;
    pool = new_shaped_pool(TWO_THREADS);
    const char *path = variant ? "folder/file" : "file";
    lp_task *latch = LATCH(pool);
    WRITE(path, "first", AFTER(latch), .make_folders = 1);
    lp_task *second = ENCODE(path, stream_and_count, &finished, .durable = 1);
    await_count(&finished, 1);
    EXPECT_EQ(count_entries("."), 0);
    EXPECT_OK(lp_complete(latch, 0));
    EXPECT_OK(lp_wait(second));
    EXPECT(holds(path, letters(20 * MIB, 1)));
    EXPECT_EQ(open_files(), 0);
}

POOL_TEST(many_streams_finish_with_one_io_thread) {
    CONFIGURE(.budget = 3, .threads = 1);
    for (int i = 0; i < 24; i++)
        EXPECT_OK(lp_write_encoded(pool, numbered("out/", i % 6), stream_greeting, NULL,
                                   WRITE_OPTIONS(.make_folders = 1), NULL));
    EXPECT_OK(lp_io_flush(NULL, NULL));
    for (int i = 0; i < 6; i++)
        EXPECT(holds(numbered("out/", i), greeting));
}

/* ---- Failures ---- */

static int stream_until_refused(void *wanted, lp_output *output) {
    lp_output_stream(output);
    int status = 0;
    while (!status)
        status = lp_output_append(output, model, 1000);
    EXPECT_EQ(status, *(int *)wanted);
    return FAILURE;
}

static int fill_disk(struct call *call) {
    long total = atomic_fetch_add(&written, (long)call->size) + (long)call->size;
    return total > 3 * (long)MIB && call->size ? ENOSPC : 0;
}

FILE_TEST(a_full_disk_stops_the_encoder_and_names_the_path) {
    put_file("file", "old");
    set_call_hook(fill_disk);
    expect_io_error(ENCODE("file", stream_until_refused, &(int){LP_ERR_IO}), ENOSPC, "file");
    expect_only_old_file();
    EXPECT_EQ(log_lines_with(""), 0);
}

FILE_TEST(a_file_size_limit_fails_the_write_with_no_signal) {
    struct rlimit limit;
    put_file("file", "old");
    EXPECT_OK(getrlimit(RLIMIT_FSIZE, &limit));
    EXPECT_OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){2 * MIB, limit.rlim_max}));
    lp_task *write = ENCODE("file", stream_until_refused, &(int){LP_ERR_IO});
    lp_wait(write);
    EXPECT_OK(setrlimit(RLIMIT_FSIZE, &limit));
    expect_io_error(write, EFBIG, "file");
    expect_only_old_file();
}

FILE_TEST(a_cancel_stops_the_encoder) {
    put_file("file", "old");
    stream_at_once();
    set_call_hook(count_written);
    lp_task *write = ENCODE("file", stream_until_refused, &(int){LP_ERR_CANCELLED});
    await_count(&written, 10000);
    lp_cancel(write);
    EXPECT_EQ(lp_wait(write), LP_ERR_CANCELLED);
    expect_only_old_file();
}

static int stream_and_fail(void *unused, lp_output *output) {
    (void)unused;
    lp_output_stream(output);
    EXPECT_OK(lp_output_append(output, model, MODEL_SIZE));
    return FAILURE;
}

FILE_TEST(an_encoder_that_fails_leaves_no_draft) {
    put_file("file", "old");
    EXPECT_EQ(lp_wait(ENCODE("file", stream_and_fail, NULL)), FAILURE);
    expect_only_old_file();
}

static counter countdown;

static int fail_in_turn(struct call *call) {
    return !is_call(call, "unlinkat") && countdown-- == 0 ? EIO : limit_file_system(call);
}

VARIANT_TEST(whichever_call_fails_the_file_is_old_or_new, WAYS) {
    int failures = 0;
    stream_at_once();
    set_call_hook(fail_in_turn);
    for (long turn = 0; countdown <= 0; turn++) {
        put_file("file", "old");
        countdown = turn;
        int status = lp_wait(ENCODE("file", stream_greeting, NULL));
        EXPECT(status == 0 || status == LP_ERR_IO);
        failures += status != 0;
        EXPECT(holds("file", status ? "old" : greeting));
        EXPECT_EQ(count_entries("."), 1);
        EXPECT_EQ(open_files(), 0);
    }
    EXPECT_GE(failures, 5);
}

/* ---- Exit and fork ---- */

static int exit_while_streaming(void *unused) {
    static struct gate gate;
    (void)unused;
    pool = new_shaped_pool(TWO_THREADS);
    stream_at_once();
    set_call_hook(limit_file_system);
    start_greeting("file", &gate);
    EXPECT_OK(lp_write_copy(pool, "file", "later", 5, NULL, NULL));
    exit(0);
}

VARIANT_TEST(exit_drops_an_unfinished_stream_and_leaves_no_draft, WAYS) {
    EXPECT_OK(run_in_child(exit_while_streaming, NULL));
    EXPECT(holds("file", "later"));
    EXPECT_EQ(count_entries("."), 1);
}

static int append_in_child(void *output) {
    EXPECT_EQ(open_files(), 0);
    EXPECT_EQ(lp_output_append(output, model, MIB), LP_ERR_FORKED);
    return 0;
}

static int stream_and_fork(void *unused, lp_output *output) {
    stream_greeting(unused, output);
    return run_in_child(append_in_child, output);
}

FILE_TEST(a_forked_child_has_no_part_in_a_draft) {
    stream_at_once();
    EXPECT_OK(lp_wait(ENCODE("file", stream_and_fork, NULL)));
    EXPECT(holds("file", greeting));
}
