#include "base/sized.h"

#include <pool/pool.h>

void lp__write_sized(void *theirs, size_t their_size, const void *ours, size_t our_size) {
    size_t common = their_size < our_size ? their_size : our_size;
    memcpy(theirs, ours, common);
    memset((char *)theirs + common, 0, their_size - common);
}

int lp__read_resized(void *ours, size_t our_size, const void *theirs, size_t their_size) {
    if (!theirs) {
        memset(ours, 0, our_size);
        return 0;
    }
    for (size_t i = our_size; i < their_size; i++)
        if (((const char *)theirs)[i])
            return LP_ERR_UNSUPPORTED;
    lp__write_sized(ours, our_size, theirs, their_size);
    return 0;
}
