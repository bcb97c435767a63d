// An exception for the C++ suites, whose live copies are counted.
#ifndef TESTS_NANOTHREAD_THROWING_H
#define TESTS_NANOTHREAD_THROWING_H

#include "nanothread/support/client.h"

struct Trouble {
    static inline int alive = 0;
    uint32_t index;

    explicit Trouble(uint32_t unit) : index(unit) {
        add(&alive, 1);
    }
    Trouble(const Trouble &other) : Trouble(other.index) {}
    ~Trouble() {
        add(&alive, -1);
    }
};

// A unit that adds 1 to the counter that is its payload, if any, and throws a Trouble.
inline void throw_trouble(uint32_t index, void *counter) {
    if (counter)
        count_unit(index, counter);
    throw Trouble(index);
}

template <typename Exception, typename Call> bool throws(const Call &call) {
    try {
        call();
    } catch (const Exception &) {
        return true;
    }
    return false;
}

#endif
