/* Every call that null.c does not define succeeds, whatever its arguments. */

static int succeed(void) {
    return 0;
}

#define CALL(name, version, symbol)                                                                \
    __attribute__((weak, alias("succeed"), visibility("default"))) int symbol(void);
#define LATER CALL
#include "cudasim/driver/calls.def"
