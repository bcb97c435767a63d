#include "support/wide_pool.h"

#include "base/cpus.h"
#include "support/fixture.h"

static unsigned pretended_cpus;

lp__cpu_share __real_lp__cpu_share_read(void);

lp__cpu_share __wrap_lp__cpu_share_read(void) {
    return pretended_cpus ? (lp__cpu_share){pretended_cpus, pretended_cpus, {0, 1}}
                          : __real_lp__cpu_share_read();
}

/* A container's quota would take the pretended CPUs away again. */
unsigned __wrap_lp__cpus_within_quota(lp__cpu_share share) {
    return share.own;
}

lp_pool *new_wide_pool(unsigned threads) {
    pretended_cpus = threads;
    lp_pool *wide = new_pool((lp_pool_options){.threads = threads});
    pretended_cpus = 0;
    return wide;
}

void hold_workers(lp_pool *wide, struct gate *gate) {
    int workers = lp_pool_threads(wide) - 1;
    for (int i = 0; i < workers; i++)
        DETACH(wide, pass_gate, gate);
    await_count(&gate->entered, workers);
}
