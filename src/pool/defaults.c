/* Setting the options of the default pool. pool.c reads them each time that it creates one. */
#include "base/log.h"
#include "base/sized.h"
#include "pool/pool.h"

int lp_pool_configure_default_sized(const lp_pool_options *options, size_t size) {
    lp_pool_options ours;
    int error = lp__read_sized(&ours, sizeof ours, options, size);
    if (error || (error = lp__pool_check(&ours)))
        return error;
    lp__control_lock();
    bool exists = lp__load(&lp__default_pool, LP_RELAXED) != NULL;
    if (!exists)
        lp__defaults = (lp__default_settings){ours, lp__defaults.changes + 1};
    lp__control_unlock();
    if (exists)
        lp__log("the default pool exists already, and keeps its options; set them before its first "
                "use, or after lp_pool_destroy(NULL)");
    return exists ? LP_ERR_STATE : 0;
}
