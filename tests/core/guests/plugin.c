/* A plugin that links its own copy of libpool.a. Each call returns 0 if all went well. */
#include <pool/pool.h>
#include <stdatomic.h>

/* Far more than the C library keeps spare in static TLS. */
_Thread_local volatile char scratch[64 << 10];

static int count_units(void *arg, size_t begin, size_t end) {
    scratch[begin] = 1;
    *(atomic_size_t *)arg += end - begin;
    return 0;
}

static int use_pool(lp_pool *pool) {
    atomic_size_t units = 0;
    lp_task *task = NULL;
    int failed = lp_for(pool, 1000, count_units, &units, NULL) ||
                 lp_submit_for(pool, 1000, count_units, &units, NULL, &task) || lp_wait(task);
    lp_release(task);
    return failed || units != 2000;
}

/* Leaves the workers running. */
LP_API int use_default_pool(void *arg) {
    (void)arg;
    return use_pool(NULL);
}

/* Starts no thread. */
LP_API int use_own_pool(void *arg) {
    (void)arg;
    lp_pool *pool;
    return lp_pool_create(&(lp_pool_options){.no_workers = 1}, &pool) || use_pool(pool) ||
           lp_pool_destroy(pool);
}

LP_API int use_only_a_group(void *arg) {
    (void)arg;
    lp_group *group = NULL;
    int failed = lp_group_create(&group) || lp_group_wait(group);
    lp_group_release(group);
    return failed;
}
