#include "nanothread/exceptions.h"

#include "nanothread/library.h"

#include <new>
#include <stdexcept>
#include <string>

namespace dropin {
namespace {

constexpr const char *kind = "nanothread exception";

void drop_exception(void *kept) {
    delete static_cast<std::exception_ptr *>(kept);
}

} // namespace

std::exception_ptr caught() noexcept {
    if (std::exception_ptr thrown = std::current_exception())
        return thrown;
    try {
        throw std::bad_exception(); // make_exception_ptr needs a newer libstdc++ than the wheel may
    } catch (...) {
        return std::current_exception();
    }
}

const char *describe(const std::exception_ptr &thrown) noexcept {
    try {
        std::rethrow_exception(thrown);
    } catch (const std::exception &error) {
        return error.what();
    } catch (...) {
        return "an exception that is no std::exception";
    }
}

int fail_with(const std::exception_ptr &thrown) noexcept {
    const char *message = describe(thrown);
    if (auto *kept = new (std::nothrow) std::exception_ptr(thrown))
        return lp_fail_carrying(threw, 0, message, kind, kept, drop_exception);
    return lp_fail(threw, 0, message);
}

void report(lp_task *task, int status) {
    if (status == threw) {
        if (const void *kept = lp_task_failure_data(task, kind))
            std::rethrow_exception(*static_cast<const std::exception_ptr *>(kept));
        throw std::bad_alloc(); // there was no memory to keep the exception in
    }
    // Only a task can wait for itself, so this fails that task at worst. The wheel's libstdc++ has
    // no constructor from a C string.
    if (status == LP_ERR_DEADLOCK)
        throw std::logic_error(std::string(lp_strerror(status)));
    // No callback threw, so the client may be one that cannot catch.
    lp__log("nanothread: an awaited task did not run: %s", lp_strerror(status));
}

} // namespace dropin
