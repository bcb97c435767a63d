/* Uses 7 MiB of a worker's stack, and exits with 0. */
#include <pool/pool.h>

static int fill_stack(void *arg) {
    (void)arg;
    volatile char frame[7 << 20];
    for (size_t left = sizeof frame; left > 0; left -= 1024)
        frame[left - 1] = 1;
    return frame[1023] != 1;
}

int main(void) {
    lp_task *task = NULL;
    int status = 1;
    /* A timed wait leaves the task to a worker. */
    int failed = lp_submit(NULL, fill_stack, NULL, NULL, &task) ||
                 lp_wait_timeout(task, UINT64_MAX, &status) || lp_pool_destroy(NULL);
    lp_release(task);
    return failed || status;
}
