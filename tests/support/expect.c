#include "support/expect.h"

#include <check.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void fail_test(const char *file, int line, const char *format, ...) {
    char message[1024];
    va_list args;
    va_start(args, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it is started on the line above */
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    ck_abort_msg("%s:%d: %s", file, line, message);
    abort();
}
