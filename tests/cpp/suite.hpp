// Declares C++ tests. Each runs in its own process, with no workers, with one, and with seven.
// Include this after the standard headers, because Check has a macro named `fail`.
#pragma once

#include <pool/pool.hpp>

#include "support/suite.h"

extern "C" {
#include "support/expect.h"
}

inline std::vector<const TTest *> &tests() {
    static std::vector<const TTest *> all;
    return all;
}

inline lp_pool_options shape(int index) {
    lp_pool_options options{};
    options.no_workers = index == 0;
    options.threads = index == 2 ? 8 : 1;
    return options;
}

#define TEST(name)                                                                                 \
    void name##_body(const lp::pool &);                                                            \
    START_TEST(name) {                                                                             \
        name##_body(lp::pool(shape(_i)));                                                          \
    }                                                                                              \
    END_TEST                                                                                       \
    const bool name##_added = (tests().push_back(name), true);                                     \
    void name##_body(const lp::pool &pool)

inline Suite *registered_suite(const char *name) {
    Suite *suite = suite_create(name);
    for (const TTest *test : tests()) {
        TCase *tcase = tcase_create(test->name);
        tcase_add_loop_test(tcase, test, 0, 3);
        suite_add_tcase(suite, tcase);
    }
    return suite;
}

#ifdef __cpp_exceptions

// Not a std::exception, so that only the object itself can have come through.
struct oops {
    int number;
};

template <class F> int oops_from(const F &action) {
    try {
        action();
    } catch (const oops &thrown) {
        return thrown.number;
    }
    return 0;
}

template <class F> int status_from(const F &action) {
    try {
        action();
    } catch (const lp::error &failure) {
        return failure.status();
    }
    return 0;
}

#endif
