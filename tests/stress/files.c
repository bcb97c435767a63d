#include "stress/files.h"

#include "io/support/calls.h"
#include "stress/oracle.h"
#include "stress/round.h"
#include "stress/watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pool/io.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_FILES 4096 /* in one round */
#define MAX_DESCRIPTORS 16384
#define MAX_SIZE (3u << 19)

/* A version starts with this. The rest is one byte, repeated. */
typedef struct header {
    uint32_t number, size;
} header;

typedef struct version {
    struct version *earlier;
    probe *task;
    test_file *file;
    header head;
    char *buffer;
    bool durable, lends_buffer, streams;
} version;

struct test_file {
    pthread_mutex_t submitting; /* so that the numbers follow the order of submission */
    version *last;              /* under `submitting` */
    uint32_t replaced;          /* the version before the last rename; written by I/O threads */
    atomic_uint reports;        /* by flushes */
    atomic_bool has_steps;      /* so it is runs that flushes report with its path */
    /* An I/O thread that only closes a cancelled draft reads this of the last file that it looked
     * up, which may be of an earlier round, and be being opened again. */
    atomic_bool faulty;
};

static test_file files[MAX_FILES];
static atomic_uint file_count;
static _Atomic(probe_link *) detached_runs;
static atomic_uint run_reports;
static pthread_mutex_t folder_lock = PTHREAD_MUTEX_INITIALIZER;
static char folder[PATH_MAX / 2]; /* "" until the round's first file */

/* ---- Contents ---- */

static const char *path_of(const test_file *file, char *path) {
    snprintf(path, sizeof folder + 16, "%s/%d", folder, (int)(file - files));
    return path;
}

static test_file *file_named(const char *name) {
    return &files[strtoul(name, NULL, 10) % MAX_FILES];
}

static char *make_contents(header head) {
    char *bytes = malloc(head.size);
    REQUIRE(bytes, "harness", "out of memory");
    memset(bytes, (int)head.number, head.size);
    return memcpy(bytes, &head, sizeof head);
}

/* The number of the version that the file holds, or 0 if there is no file. */
static uint32_t read_version(const test_file *file) {
    char path[PATH_MAX];
    FILE *in = fopen(path_of(file, path), "r");
    if (!in)
        return 0;
    header head;
    REQUIRE(fread(&head, sizeof head, 1, in) == 1 && head.size >= sizeof head &&
                head.size <= MAX_SIZE,
            "file", "%s has no valid header", path);
    char *wanted = make_contents(head), *found = malloc(head.size + 1);
    size_t rest = head.size - sizeof head;
    REQUIRE(found && fread(found, 1, rest + 1, in) == rest &&
                memcmp(found, wanted + sizeof head, rest) == 0,
            "file", "version %u of %s is torn", head.number, path);
    free(wanted);
    free(found);
    fclose(in);
    return head.number;
}

/* ---- System calls ---- */

static void check_before_rename(test_file *file) {
    uint32_t number = read_version(file);
    REQUIRE(number >= file->replaced, "file", "file %td went back from version %u to %u",
            file - files, file->replaced, number);
    file->replaced = number;
}

/* The file that an I/O thread's call is for, or NULL until the write has looked its name up. Any
 * I/O thread may go on with a draft, so a write is known by its descriptor. */
static test_file *subject_of(const struct call *call) {
    static _Atomic(test_file *) by_descriptor[MAX_DESCRIPTORS];
    static _Thread_local test_file *file;
    static _Thread_local bool created;
    if (created && last_opened() >= 0)
        poke(&by_descriptor[last_opened() % MAX_DESCRIPTORS], file);
    created = (call->flags & O_ACCMODE) == O_RDWR;
    if (call->flags & O_PATH)
        file = NULL;
    else if (is_call(call, "fstatat") && *call->name)
        file = file_named(call->name);
    return call->size ? peek(&by_descriptor[call->descriptor % MAX_DESCRIPTORS]) : file;
}

static int disturb(struct call *call) {
    static const int faults[] = {ENOSPC, EDQUOT, EFBIG, EIO, EMFILE, EACCES};
    static _Thread_local rng random;
    random.state += now_ns();
    const test_file *file = subject_of(call);
    if (rng_one_in(&random, 32))
        linger_ns(rng_spread(&random, 2000000));
    if (rng_one_in(&random, 16))
        return EINTR;
    if (opens_unnamed_file(call) && rng_one_in(&random, 4))
        return ENOTSUP;
    if (file && peek(&file->faulty) && !is_call(call, "unlinkat") && rng_one_in(&random, 24))
        return faults[rng_range(&random, 0, COUNT_OF(faults) - 1)];
    if (call->size && rng_one_in(&random, 2))
        call->size = rng_range(&random, 1, (unsigned)call->size);
    if (is_call(call, "renameat"))
        check_before_rename(file_named(call->name));
    return 0;
}

/* ---- Writing ---- */

/* In memory where possible, since a real disk would only make the rounds fewer. */
static void make_folder(void) {
    const char *places[] = {getenv("TMPDIR"), "/dev/shm", "/tmp"};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (!places[i] || places[i][0] != '/')
            continue;
        snprintf(folder, sizeof folder, "%s/lp-stress-XXXXXX", places[i]);
        if (mkdtemp(folder))
            return;
    }
    fail("harness", "cannot make a folder for files: %s", strerror(errno));
}

test_file *file_open(bool faulty) {
    pthread_mutex_lock(&folder_lock);
    if (!folder[0]) {
        make_folder();
        set_call_hook(disturb);
    }
    pthread_mutex_unlock(&folder_lock);
    unsigned index = bump(&file_count, 1);
    REQUIRE(index < MAX_FILES, "harness", "the round has too many files");
    test_file *file = &files[index];
    pthread_mutex_init(&file->submitting, NULL);
    file->last = NULL;
    file->replaced = 0;
    poke(&file->reports, 0);
    poke(&file->has_steps, false);
    poke(&file->faulty, faulty);
    return file;
}

/* A stream learns that its write has failed or was cancelled, and ignores that. */
static void append(const version *self, lp_output *output, const char *bytes, size_t size) {
    int status = lp_output_append(output, bytes, size);
    REQUIRE(!status || (self->streams && (status == LP_ERR_CANCELLED ||
                                          (status == LP_ERR_IO && peek(&self->file->faulty)))),
            "file", "an append of task %zu gave %d", id_of(self->task), status);
}

/* The second half comes first, so that the rest replaces what may be in the draft by then. */
static int encode(void *arg, lp_output *output) {
    version *self = arg;
    char *bytes = make_contents(self->head);
    uint32_t half = self->head.size / 2;
    if (self->streams)
        EXPECT(lp_output_stream(output), 0);
    EXPECT(lp_output_seek(output, half), 0);
    append(self, output, bytes + half, self->head.size - half);
    int status = oracle_run(self->task, 0, 1);
    (void)lp_output_seek(output, 0); /* the append gives the same error */
    append(self, output, bytes, half);
    free(bytes);
    return status;
}

static void clean_up(void *arg, int status) {
    version *self = arg;
    if (self->lends_buffer)
        free(self->buffer);
    uint32_t number = read_version(self->file);
    REQUIRE(status || number >= self->head.number, "file",
            "task %zu has written version %u, but its file has %u", id_of(self->task),
            self->head.number, number);
    oracle_cleanup(self->task, status);
}

static int submit_version(version *self, write_source source, const lp_write_options *options,
                          lp_task **out) {
    char path[PATH_MAX];
    lp_pool *pool = self->task->plan.pool->pool;
    path_of(self->file, path);
    if (source == WRITE_ENCODED)
        return lp_write_encoded(pool, path, encode, self, options, out);
    if (source == WRITE_BUFFER)
        return lp_write_buffer(pool, path, self->buffer, self->head.size, options, out);
    return lp_write_copy(pool, path, self->buffer, self->head.size, options, out);
}

void file_fit(task_plan *plan, bool faulty, write_source source) {
    plan->kind = PROBE_FOREIGN;
    plan->units = source == WRITE_ENCODED;
    plan->status = plan->units ? plan->status : 0;
    plan->may_fail = faulty ? LP_ERR_IO : 0;
    plan->cleanup = true;
    plan->named = true;
    plan->timed = false;
    plan->copy = 0;
}

/* Under the file's lock. */
static void add_version(version *self) {
    test_file *file = self->file;
    self->earlier = file->last;
    self->head.number = file->last ? file->last->head.number + 1 : 1;
    file->last = self;
    if (self->earlier)
        link_push(&self->task->needs, self->earlier->task);
}

probe *file_write(test_file *file, write_source source, task_plan plan) {
    rng random = {plan.number};
    lp_task_options common;
    file_fit(&plan, peek(&file->faulty), source);
    version *self = round_alloc(sizeof *self);
    self->file = file;
    self->lends_buffer = source == WRITE_BUFFER;
    self->task = probe_prepare(&plan, &common);
    self->durable = rng_one_in(&random, 8);
    self->streams = source == WRITE_ENCODED && rng_one_in(&random, 2);
    self->task->plan.streams = self->streams;
    self->head.size = sizeof(header) + rng_spread(&random, 8192);
    if (self->streams)
        self->head.size += rng_range(&random, 0, 40000);
    if (rng_one_in(&random, 100))
        self->head.size = rng_range(&random, MAX_SIZE / 2, MAX_SIZE);
    lp_write_options options = {.after = common.after,
                                .after_count = common.after_count,
                                .cleanup = clean_up,
                                .cleanup_arg = self,
                                .group = common.group,
                                .name = common.name,
                                .priority = common.priority,
                                .durable = self->durable,
                                .no_block = rng_one_in(&random, 4)};

    lp_task *handle = NULL, **out = plan.detached ? NULL : &handle;
    pthread_mutex_lock(&file->submitting);
    add_version(self);
    self->buffer = source == WRITE_ENCODED ? NULL : make_contents(self->head);
    int result = submit_version(self, source, &options, out);
    if (result == LP_ERR_WOULD_BLOCK && options.no_block && source != WRITE_ENCODED) {
        options.no_block = false;
        result = submit_version(self, source, &options, out);
    }
    pthread_mutex_unlock(&file->submitting);
    expect_result(result, 0, "a write's submission");

    probe_adopt(self->task, handle);
    if (source == WRITE_COPY)
        free(self->buffer);
    watchdog_feed();
    return self->task;
}

/* ---- Steps of plans ---- */

static int encode_step(void *values, lp_output *output) {
    return encode(((write_values *)values)->version, output);
}

static void clean_up_step(void *values, int status) {
    clean_up(((write_values *)values)->version, status);
}

lp_task *file_record(const test_file *file, write_source source, write_values *values, bool durable,
                     const lp_task_options *common) {
    char fixed[PATH_MAX];
    const char *path = file ? path_of(file, fixed) : values->path;
    const lp_write_options options = {.after = common->after,
                                      .after_count = common->after_count,
                                      .cleanup = clean_up_step,
                                      .cleanup_arg = values,
                                      .name = common->name,
                                      .priority = common->priority,
                                      .durable = durable,
                                      .plan = common->plan};
    lp_task *handle;
    if (source == WRITE_ENCODED)
        EXPECT(lp_write_encoded(NULL, path, encode_step, values, &options, &handle), 0);
    else
        EXPECT((source == WRITE_COPY ? lp_write_copy : lp_write_buffer)(
                   NULL, path, values->bytes, sizeof values->bytes, &options, &handle),
               0);
    return handle;
}

void file_step(test_file *file, probe *step, bool durable, write_values *out) {
    version *self = round_alloc(sizeof *self);
    *self =
        (version){.task = step, .file = file, .head.size = sizeof out->bytes, .durable = durable};
    self->streams = step->plan.units && step->plan.number >> 8 & 1;
    step->plan.streams = self->streams;
    if (self->streams)
        self->head.size += rng_range(&(rng){step->plan.number}, 0, 20000);
    poke(&file->has_steps, true);
    pthread_mutex_lock(&file->submitting);
    add_version(self);
    pthread_mutex_unlock(&file->submitting);
    char *bytes = make_contents(self->head);
    memcpy(out->bytes, bytes, sizeof out->bytes);
    free(bytes);
    out->version = self;
    path_of(file, out->path);
}

void files_expect_report(probe *run) {
    link_push(&detached_runs, run);
}

/* ---- All the files ---- */

void files_configure(rng *random) {
    lp_io_options options = {.budget = 1 + rng_spread(random, 1u << 17),
                             .threads = rng_range(random, 1, 6)};
    EXPECT(lp_io_configure(&options), 0);
}

static void note_report(void *first_status, const char *path, const lp_failure *failure) {
    test_file *file = *path ? file_named(strrchr(path, '/') + 1) : NULL;
    bump(file && !peek(&file->has_steps) ? &file->reports : &run_reports, 1);
    if (!*(int *)first_status)
        *(int *)first_status = failure->status;
}

void files_flush(void) {
    int first_status = 0;
    thread_state before = oracle_begin_wait(NULL, HELP_ANY);
    int status = lp_io_flush(note_report, &first_status);
    oracle_end_wait(before);
    expect_result(status, first_status, "lp_io_flush");
}

/* ---- The audit ---- */

static bool ended_with(const version *self, int status) {
    return peek(&self->task->seen) == status_bit(status);
}

/* A cancel may come after the rename, and so may the failure of a durable write. */
static bool may_have_landed(const version *self) {
    return ended_with(self, 0) || ended_with(self, LP_ERR_CANCELLED) ||
           (self->durable && ended_with(self, LP_ERR_IO));
}

static void audit_file(test_file *file) {
    check_before_rename(file);
    unsigned detached_failures = 0;
    for (version *self = file->last; self; self = self->earlier) {
        if (!self->task->plan.cleanup)
            EXPECT(probe_poll(self->task), true);
        detached_failures += self->task->plan.detached && !ended_with(self, 0);
        REQUIRE(self->head.number <= file->replaced || !ended_with(self, 0), "file",
                "the write of task %zu succeeded, but is lost", id_of(self->task));
        REQUIRE(self->head.number != file->replaced || may_have_landed(self), "file",
                "the write of task %zu failed, but replaced its file", id_of(self->task));
    }
    REQUIRE(peek(&file->reports) == detached_failures, "file",
            "%u detached writes failed, but flushes reported %u", detached_failures,
            peek(&file->reports));
    char path[PATH_MAX];
    unlink(path_of(file, path));
    pthread_mutex_destroy(&file->submitting);
}

void files_audit(void) {
    EXPECT(lp_io_configure(NULL), 0);
    if (!folder[0])
        return;
    files_flush();
    unsigned failed_runs = 0, reported = swap(&run_reports, 0);
    for (probe_link *run = swap(&detached_runs, NULL); run; run = run->next)
        failed_runs += peek(&run->to->seen) != status_bit(0);
    REQUIRE(reported == failed_runs, "file", "%u detached runs failed, but flushes reported %u",
            failed_runs, reported);
    for (unsigned i = swap(&file_count, 0); i; i--)
        audit_file(&files[i - 1]);
    REQUIRE(rmdir(folder) == 0, "file", "a temporary file is left in %s", folder);
    folder[0] = '\0';
}
