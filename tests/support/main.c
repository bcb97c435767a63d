#include "support/suite.h"

#include <stdlib.h>

#ifdef __SANITIZE_ADDRESS__
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int running_threads(void) {
    int count = 0;
    DIR *threads = opendir("/proc/self/task");
    for (struct dirent *entry; threads && (entry = readdir(threads));) {
        char path[300], line[200];
        (void)snprintf(path, sizeof path, "/proc/self/task/%s/stat", entry->d_name);
        FILE *file = entry->d_name[0] == '.' ? NULL : fopen(path, "r");
        if (!file)
            continue;
        count += fgets(line, sizeof line, file) && (strstr(line, ") R ") || strstr(line, ") D "));
        (void)fclose(file);
    }
    if (threads)
        closedir(threads);
    return count;
}

/* A child hangs if the fork caught another thread with one of AddressSanitizer's own locks. So a
 * fork first gives threads that are just starting the time to block. */
static void let_threads_settle(void) {
    for (int round = 0; round < 200 && running_threads() > 1; round++)
        usleep(1000);
}

__attribute__((constructor)) static void guard_forks(void) {
    pthread_atfork(let_threads_settle, NULL, NULL);
}
#endif

/* The timeout only turns a hang into a failure, so it is far above what a loaded machine needs.
 * Check reads it when a test case is created. */
int main(void) {
    setenv("CK_DEFAULT_TIMEOUT", "120", 0);
    setenv("LP_CACHE_DIR", "/dev/null", 1); /* The user's module cache stays out of this, */
    unsetenv("LP_THREADS");
    unsetenv("LP_CACHE_MIB");
    unsetenv("OMPI_COMM_WORLD_LOCAL_RANK"); /* and so does a job that the tests run in. */
    unsetenv("MPI_LOCALRANKID");
    unsetenv("SLURM_LOCALID");
    unsetenv("SLURM_CPUS_PER_TASK");
    unsetenv("SLURM_CPUS_ON_NODE");
    unsetenv("LOCAL_RANK");
    SRunner *runner = srunner_create(test_suite());
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    int ran = srunner_ntests_run(runner);
    srunner_free(runner);
    return failed == 0 && ran > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
