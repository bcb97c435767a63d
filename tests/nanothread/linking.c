/* What the dynamic linker sees of the library. */
#include "nanothread/support/client.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The output of a shell command, in which $LIBRARY is the library that this program has loaded. */
static const char *inspect(const char *command) {
    static char output[1 << 16];
    Dl_info info;
    ck_assert(dladdr((void *)task_wait, &info));
    setenv("LIBRARY", info.dli_fname, 1);
    setenv("LC_ALL", "C", 1);
    FILE *pipe = popen(command, "r");
    ck_assert(pipe);
    output[fread(output, 1, sizeof output - 1, pipe)] = 0;
    ck_assert_int_eq(pclose(pipe), 0);
    return output;
}

START_TEST(exports_exactly_the_generation_without_versions) {
    ck_assert_str_eq(inspect("nm -D --defined-only \"$LIBRARY\" | cut -d ' ' -f 3 | xargs"),
                     "core_count performance_core_count pool_create pool_destroy pool_profile "
                     "pool_set_profile pool_set_size pool_size pool_thread_id pool_work_until "
                     "task_query task_release task_retain task_submit_dep task_time task_time_rel "
                     "task_wait task_wait_and_release\n");
}
END_TEST

START_TEST(has_the_stock_soname_and_needs_neither_libatomic_nor_jemalloc) {
    const char *dynamic = inspect("readelf -d \"$LIBRARY\"");
    ck_assert(strstr(dynamic, "soname: [libnanothread.so]"));
    ck_assert(!strstr(dynamic, "libatomic") && !strstr(dynamic, "jemalloc"));
    const char *imports = inspect("nm -D --undefined-only \"$LIBRARY\"");
    ck_assert(strstr(imports, " pthread_create"));
    ck_assert(!strstr(imports, " __atomic_") && !strstr(imports, " lp_"));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite;
    TCase *tests = new_suite("nanothread: linking", &suite);
    tcase_add_test(tests, exports_exactly_the_generation_without_versions);
    tcase_add_test(tests, has_the_stock_soname_and_needs_neither_libatomic_nor_jemalloc);
    return suite;
}
