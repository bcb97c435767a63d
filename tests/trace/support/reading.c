#include "trace/support/reading.h"

#include "support/process.h"

#include <spawn.h>
#include <stdlib.h>
#include <unistd.h>

static char *text;

static char path[] = "/tmp/libpool-trace-XXXXXX";
static pid_t paths_owner;

static void remove_trace(void) {
    if (getpid() == paths_owner)
        unlink(path);
}

const char *trace_path(void) {
    if (!paths_owner) {
        paths_owner = getpid();
        EXPECT(close(mkstemp(path)) == 0 && atexit(remove_trace) == 0);
    }
    return path;
}

static void take_text(FILE *file) {
    EXPECT_OK(fseek(file, 0, SEEK_END));
    size_t size = (size_t)ftell(file);
    EXPECT_OK(fseek(file, 0, SEEK_SET));
    free(text);
    text = calloc(size + 1, 1);
    EXPECT_EQ(fread(text, 1, size, file), size);
    EXPECT_OK(fclose(file));
}

void read_trace(void) {
    FILE *out = tmpfile();
    const char *words[] = {"python3", "-S", beside_program("summarize.py"), trace_path(), NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fileno(out), STDOUT_FILENO);
    pid_t child;
    EXPECT_OK(posix_spawnp(&child, words[0], &actions, NULL, (char **)words, environ));
    posix_spawn_file_actions_destroy(&actions);
    EXPECT_OK(exit_code(child));
    take_text(out);
}

void stop_and_read_trace(void) {
    EXPECT_OK(lp_trace_stop());
    read_trace();
}

void read_dump(lp_dump_format format) {
    FILE *out = tmpfile();
    EXPECT_OK(lp_dump(out, format));
    take_text(out);
}

const char *text_read(void) {
    return text;
}

int lines_with(const char *part) {
    int count = 0;
    for (const char *at = text; at && (at = strstr(at, part)); at = strchr(at + 1, '\n'))
        count++;
    return count;
}

long sum_after(const char *key) {
    long sum = 0;
    for (const char *at = text; (at = strstr(at, key)); at++)
        sum += strtol(at + strlen(key), NULL, 10);
    return sum;
}
