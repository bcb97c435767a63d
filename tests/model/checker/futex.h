/* The futex of src/base/os/futex.h. Deadlines never pass, so none can hide a lost wake-up. */
#ifndef MODEL_FUTEX_H
#define MODEL_FUTEX_H

#include "base/os/futex.h"

inline void lp__futex_wait(LP_ATOMIC(uint32_t) *word, uint32_t expected, uint64_t /*deadline_ns*/) {
    model::sleep_while(word, expected);
}

inline void lp__futex_wake_all(LP_ATOMIC(uint32_t) *word) {
    model::wake_all(word);
}

#endif
