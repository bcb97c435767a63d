/* Dividing a node's GPUs among its ranks. Prohibited devices do not count, so no rank is left with
 * only those. */
#include "cuda/portion.h"

#include "base/ranks.h"

/* A device that gives no answer counts, and is reported when the manager describes it. */
static bool is_usable(const lp__cu_driver *driver, int ordinal) {
    int device = 0, mode = 0;
    return driver->cuDeviceGet(&device, ordinal) != 0 ||
           driver->cuDeviceGetAttribute(&mode, LP_CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, device) != 0 ||
           mode != LP_CU_COMPUTEMODE_PROHIBITED;
}

static int nth_usable(const lp__cu_driver *driver, int visible, unsigned nth) {
    int ordinal = 0;
    while (ordinal < visible - 1 && !(is_usable(driver, ordinal) && nth-- == 0))
        ordinal++;
    return ordinal;
}

int lp__gpus_of_rank(const lp__cu_driver *driver, int visible, int *first) {
    *first = 0;
    lp__rank rank = lp__local_rank();
    if (rank.count == 1 || !lp__ranks_share_gpus((unsigned)visible))
        return visible;
    unsigned usable = 0;
    for (int ordinal = 0; ordinal < visible; ordinal++)
        usable += is_usable(driver, ordinal);
    lp__portion mine = lp__portion_of(rank, usable);
    *first = nth_usable(driver, visible, mine.first);
    int last = nth_usable(driver, visible, mine.first + mine.count - 1);
    return last > *first ? last - *first + 1 : 1;
}
