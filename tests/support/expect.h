/* Assertions for any thread. Check's own take a lock and write to a file even when they hold, which
 * is slow, and orders threads enough to hide a race. These do nothing unless they fail. */
#ifndef TESTS_SUPPORT_EXPECT_H
#define TESTS_SUPPORT_EXPECT_H

#include <string.h>

__attribute__((noreturn, format(printf, 3, 4))) void fail_test(const char *file, int line,
                                                               const char *format, ...);

#define FAIL(...) fail_test(__FILE__, __LINE__, __VA_ARGS__)
#define EXPECT(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))

#define EXPECT_COMPARISON(text, actual, op, wanted)                                                \
    do {                                                                                           \
        long long actual_ = (long long)(actual), wanted_ = (long long)(wanted);                    \
        if (!(actual_ op wanted_))                                                                 \
            FAIL("%s is %lld, wanted " #op " %lld", text, actual_, wanted_);                       \
    } while (0)

#define EXPECT_OK(call) EXPECT_COMPARISON(#call, call, ==, 0)
#define EXPECT_EQ(actual, wanted) EXPECT_COMPARISON(#actual, actual, ==, wanted)
#define EXPECT_LE(actual, wanted) EXPECT_COMPARISON(#actual, actual, <=, wanted)
#define EXPECT_GE(actual, wanted) EXPECT_COMPARISON(#actual, actual, >=, wanted)

#define EXPECT_TEXT(actual, wanted)                                                                \
    (strcmp(actual, wanted) == 0 ? (void)0 : FAIL("%s is \"%.200s\"", #actual, actual))

#endif
