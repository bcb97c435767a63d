/* The library inside somebody else's program: loading, unloading, exit and symbol names. */
#include "support/fixture.h"
#include "support/process.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

SUITE("embedding")

/* ---- A plugin with its own copy of libpool.a ---- */

static void *load_plugin(void) {
    void *plugin = dlopen(beside_program("guests/plugin.so"), RTLD_NOW | RTLD_LOCAL);
    if (!plugin)
        FAIL("%s", dlerror());
    return plugin;
}

static lp_fn *plugin_call(void *plugin, const char *name) {
    lp_fn *call = (lp_fn *)dlsym(plugin, name);
    EXPECT(call);
    return call;
}

TEST(nothing_starts_at_load_time) {
    EXPECT_LE(process_threads(), 1 + UNDER_TSAN); /* this program links the library too */
    int before = baseline_threads();
    void *plugin = load_plugin();
    EXPECT_EQ(process_threads(), before);
    EXPECT_OK(dlclose(plugin));
}

/* Workers that are still searching, and threads that exit, run the library's code after dlclose. */
static int load_use_and_unload(void *arg) {
    for (int i = 0; i < 5; i++) {
        void *plugin = load_plugin();
        EXPECT_OK(plugin_call(plugin, arg)(NULL));
        EXPECT_OK(dlclose(plugin));
    }
    return 0;
}

VARIANT_TEST(dlclose_and_what_follows_neither_hang_nor_crash, 3) {
    static char *const calls[] = {"use_default_pool", "use_own_pool", "use_only_a_group"};
    EXPECT_OK(join_thread(start_thread(load_use_and_unload, calls[variant])));
    await_others_asleep();
    EXPECT_EQ(run_in_child(fail_plainly, NULL), FAILURE);
}

/* A sanitizer's runtime cannot be loaded into a program that was built without it. */
#if !SANITIZED
static int run_python(void *arg) {
    return execlp("python3", "python3", arg, (char *)NULL);
}

TEST(it_loads_inside_python) {
    EXPECT_OK(run_in_child(run_python, (void *)beside_program("guests/host.py")));
}
#endif

/* ---- exit ---- */

enum { EXIT_CODE = 23 };
static counter calls;

static int call_exit(void *arg) {
    (void)arg;
    exit(EXIT_CODE);
}

static int stay_busy(void *arg) {
    EXPECT_OK(lp_for(pool, 10, count_units, arg, OPTIONS(.grain = 1)));
    DETACH(pool, stay_busy, arg);
    return 0;
}

static void use_the_pool_at_exit(void) {
    counter units = 0;
    EXPECT_OK(lp_for(pool, 100, count_units, &units, NULL));
    EXPECT_EQ(units, 100);
}

static int exit_in_the_midst_of_work(void *arg) {
    static struct gate never_opens;
    EXPECT_OK(atexit(use_the_pool_at_exit));
    EXPECT_OK(lp_pool_resize(pool, 4));
    DETACH(pool, pass_gate, &never_opens);
    DETACH(pool, stay_busy, &calls);
    DETACH(pool, never_run, NULL, AFTER(LATCH(pool)), .cleanup = never_clean);
    await_count(&never_opens.entered, 1);
    await_count(&calls, 100);
    if (AS_NUMBER(arg) == 0)
        call_exit(NULL);
    if (AS_NUMBER(arg) == 1)
        await_finished(SUBMIT(pool, call_exit, NULL));
    return lp_join(pool, call_exit, NULL, succeed, NULL);
}

/* From the main thread, from a task on a worker, and from a join; on the default pool. */
VARIANT_TEST(exit_neither_hangs_nor_crashes, 3) {
    EXPECT_EQ(run_in_child(exit_in_the_midst_of_work, AS_ARG(variant)), EXIT_CODE);
}

/* ---- Symbols ---- */

static int list_symbols(void *arg) {
    EXPECT_EQ(dup2(fileno(arg), STDOUT_FILENO), STDOUT_FILENO);
    return execlp("nm", "nm", "--extern-only", "--defined-only", "--portability",
                  beside_program("../../libpool.a"), (char *)NULL);
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

TEST(every_exported_name_starts_with_lp) {
    FILE *symbols = tmpfile();
    EXPECT(symbols);
    EXPECT_OK(run_in_child(list_symbols, symbols));
    rewind(symbols);
    int names = 0;
    for (char line[PATH_MAX]; fgets(line, sizeof line, symbols);) {
        if (strstr(line, "]:") || (SANITIZED && starts_with(line, "__")))
            continue; /* the heading of an object file, or a sanitizer's own marker */
        if (!starts_with(line, "lp_"))
            FAIL("libpool.a exports %s", line);
        names++;
    }
    fclose(symbols);
    EXPECT_GE(names, 30);
}

TEST(a_shared_object_shows_no_internal_name) {
    void *plugin = load_plugin();
    EXPECT(dlsym(plugin, "lp_wait"));
    EXPECT(!dlsym(plugin, "lp__log") && !dlsym(plugin, "lp__alloc"));
    EXPECT_OK(dlclose(plugin));
}
