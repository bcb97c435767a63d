// Carries a client's exceptions from its callbacks to its waits, around the scheduler's C frames.
#pragma once

#include <pool/pool.h>

#include <exception>

namespace dropin {

// The status of a task that threw, and of its descendants.
constexpr int threw = 1;

// In a catch block: what was caught, or a stand-in if that was no C++ exception. Never null.
std::exception_ptr caught() noexcept;

// Calls `call`, and returns what it threw, if anything.
template <typename Call> std::exception_ptr capture(const Call &call) noexcept {
    try {
        call();
        return nullptr;
    } catch (...) {
        return caught();
    }
}

// The text lasts as long as the exception.
const char *describe(const std::exception_ptr &thrown) noexcept;

// Inside a task: fails it with the exception, and returns `threw`.
int fail_with(const std::exception_ptr &thrown) noexcept;

// Tells the client of the nonzero result of a wait for `task`, by throwing where that is safe.
void report(lp_task *task, int status);

} // namespace dropin
