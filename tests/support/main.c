#include "support/suite.h"

#include <stdlib.h>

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
    SRunner *runner = srunner_create(test_suite());
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    int ran = srunner_ntests_run(runner);
    srunner_free(runner);
    return failed == 0 && ran > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
