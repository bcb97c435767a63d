/* What the suites of file writes share. Each test runs in an empty folder of its own. */
#ifndef TESTS_IO_SUPPORT_FILES_H
#define TESTS_IO_SUPPORT_FILES_H

#include "io/support/calls.h"
#include "support/fixture.h"
#include "support/process.h"

#include <errno.h>
#include <fcntl.h>
#include <pool/io.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

Suite *file_suite(const char *name);

#define FILE_SUITE(name)                                                                           \
    Suite *test_suite(void) {                                                                      \
        return file_suite(name);                                                                   \
    }

/* ---- Submitting ----
 *
 * The last arguments are fields of lp_write_options. The submission must succeed, and the handle is
 * released when the test ends. */

#define WRITE_OPTIONS(...) (&(lp_write_options){__VA_ARGS__})
#define CONFIGURE(...) EXPECT_OK(lp_io_configure(&(lp_io_options){__VA_ARGS__}))

enum source { COPY, BUFFER, ENCODER, SOURCES };

/* `text` must last as long as the write, unless it is copied. `cleanup` gets `text` or NULL. */
int try_write(lp_pool *on, int source, const char *path, const char *text,
              const lp_write_options *options, lp_task **out);
lp_task *submit_write(lp_pool *on, int source, const char *path, const char *text,
                      const lp_write_options *options);
lp_task *submit_encoder(lp_pool *on, const char *path, lp_encode_fn *encode, void *arg,
                        const lp_write_options *options);

#define WRITE_AS(source, path, text, ...)                                                          \
    keep(submit_write(pool, source, path, text, WRITE_OPTIONS(__VA_ARGS__)))
#define WRITE(path, text, ...) WRITE_AS(COPY, path, text, __VA_ARGS__)
#define ENCODE(path, encode, arg, ...)                                                             \
    keep(submit_encoder(pool, path, encode, arg, WRITE_OPTIONS(__VA_ARGS__)))
#define DETACH_WRITE(source, path, text, ...)                                                      \
    EXPECT_OK(try_write(pool, source, path, text, WRITE_OPTIONS(__VA_ARGS__), NULL))

lp_encode_fn never_encode;

/* ---- Texts and files ---- */

/* Letters that differ from place to place and from seed to seed. They last until the test ends. */
const char *letters(size_t size, unsigned seed);

/* `prefix` and the number. It lasts until this thread's next call. */
const char *numbered(const char *prefix, long number);

void put_file(const char *path, const char *text);

/* Reads to the end, and closes. The result is for free. */
char *read_all(int descriptor);

bool holds(const char *path, const char *text);
bool exists(const char *path);
void await_file(const char *path);
struct stat status_of(const char *path); /* without following a symlink */
int count_entries(const char *folder);

/* The descriptors that are open on anything in the test's folder, or on the folder itself. */
int open_files(void);

/* Makes a FIFO, and returns a blocking descriptor for reading that never sees an end. */
int open_new_fifo(const char *path);
void expect_to_read(int descriptor, const char *text);

/* Waits for the write, which must fail with that errno and a message that has the path. */
void expect_io_error(lp_task *write, int code, const char *path);

/* ---- A stalled disk ---- */

/* From now until resume_disk, a write to a name that starts with "slow" blocks in a system call. */
void stall_disk(void);
void await_stalled(long writes);
void resume_disk(void);

#endif
