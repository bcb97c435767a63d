// libpool's file writes for C++17. io.h states the rules of each call, and pool.hpp those of
// callbacks, handles and exceptions.
//
// These writes have handles, so lp_io_flush waits for them but does not report on them: wait for
// the task or its group. A failed system call is thrown as an lp::error whose code is the errno.
#ifndef LP_IO_HPP
#define LP_IO_HPP

#include <pool/io.h>
#include <pool/pool.hpp>

namespace lp {
inline namespace LP_CXX_NAMESPACE {

// As in lp_write_options. Combine them with |.
enum class write_mode : unsigned { plain = 0, durable = 1, make_folders = 2, no_block = 4 };

constexpr write_mode operator|(write_mode a, write_mode b) noexcept {
    return write_mode{static_cast<unsigned>(a) | static_cast<unsigned>(b)};
}

// What an encoder writes to. It is borrowed, and lasts until the encoder returns.
class output {
  public:
    explicit output(lp_output *handle) noexcept : handle_(handle) {}

    operator lp_output *() const noexcept {
        return handle_;
    }

    void append(const void *bytes, size_t size) const {
        detail::check(lp_output_append(handle_, bytes, size));
    }

  private:
    lp_output *handle_;
};

namespace detail {

inline lp_write_options write_options(const lp_task_options &given, write_mode mode) {
    check(given.timed ? LP_ERR_INVALID : 0);
    lp_write_options result{};
    result.after = given.after;
    result.after_count = given.after_count;
    result.arg_size = given.arg_size;
    result.cleanup = given.cleanup;
    result.group = given.group;
    result.name = given.name;
    result.priority = given.priority;
    result.durable = (mode | write_mode::durable) == mode;
    result.make_folders = (mode | write_mode::make_folders) == mode;
    result.no_block = (mode | write_mode::no_block) == mode;
    return result;
}

template <class F> int run_encoder(void *arg, lp_output *handle) noexcept {
    return submitted<F>::run(arg, output(handle));
}

} // namespace detail

// `how` is an lp::options. A write cannot be `timed`.

// Writes a copy of the bytes.
inline task write_copy(lp_pool *on, const char *path, const void *bytes, size_t size,
                       detail::maybe_options how = {}, write_mode mode = write_mode::plain) {
    const lp_write_options used = detail::write_options(how.get(), mode);
    lp_task *handle;
    detail::check(lp_write_copy(on, path, bytes, size, &used, &handle));
    return task(handle);
}

// Writes what `encode(lp::output)` appends. If it throws, the file is left alone.
template <class F>
task write_encoded(lp_pool *on, const char *path, F &&encode, detail::maybe_options how = {},
                   write_mode mode = write_mode::plain) {
    return detail::submit_stored(
        std::forward<F>(encode), how, [&](void *arg, const lp_task_options *given, lp_task **out) {
            const lp_write_options used = detail::write_options(*given, mode);
            return lp_write_encoded(on, path, detail::run_encoder<std::decay_t<F>>, arg, &used,
                                    out);
        });
}

} // namespace LP_CXX_NAMESPACE
} // namespace lp

#endif
