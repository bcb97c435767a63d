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

// The lp_write_options fields of the same names. Combine them with |.
enum class write_flags : unsigned { none = 0, durable = 1, make_folders = 2, no_block = 4 };

constexpr write_flags operator|(write_flags a, write_flags b) noexcept {
    return write_flags{static_cast<unsigned>(a) | static_cast<unsigned>(b)};
}

constexpr write_flags &operator|=(write_flags &a, write_flags b) noexcept {
    return a = a | b;
}

// What an encoder writes to. It is borrowed, and lasts until the encoder returns.
class output {
  public:
    explicit output(lp_output *handle) noexcept : handle_(handle) {}

    operator lp_output *() const noexcept {
        return handle_;
    }

    result<> append(const void *bytes, size_t size) const {
        return detail::report(lp_output_append(handle_, bytes, size));
    }

    result<> seek(uint64_t position) const {
        return detail::report(lp_output_seek(handle_, position));
    }

    uint64_t tell() const noexcept {
        return lp_output_tell(handle_);
    }

    uint64_t size() const noexcept {
        return lp_output_size(handle_);
    }

    // Lets the bytes go to the draft while the encoder runs. `append` may block from then on.
    result<> stream() const {
        return detail::report(lp_output_stream(handle_));
    }

  private:
    lp_output *handle_;
};

namespace detail {

// Calls `c_call(write options)`, and gives its status.
template <class CCall>
int with_write_options(const lp_task_options &given, write_flags flags, CCall c_call) {
    if (given.timed || given.grain || given.concurrency || given.order_only)
        return LP_ERR_INVALID;
    lp_write_options used{};
    used.after = given.after;
    used.after_count = given.after_count;
    used.arg_size = given.arg_size;
    used.cleanup = given.cleanup;
    used.group = given.group;
    used.name = given.name;
    used.priority = given.priority;
    used.durable = (flags | write_flags::durable) == flags;
    used.make_folders = (flags | write_flags::make_folders) == flags;
    used.no_block = (flags | write_flags::no_block) == flags;
    used.plan = given.plan;
    return c_call(&used);
}

template <class F> int run_encoder(void *arg, lp_output *handle) noexcept {
    return submitted<F>::run(arg, output(handle));
}

} // namespace detail

// In the calls below, `how` is an lp::options. Setting its `timed`, `grain`, `concurrency` or
// `order_only` throws an lp::error with LP_ERR_INVALID.

// Writes a copy of the bytes.
inline task write_copy(lp_pool *on, const char *path, const void *bytes, size_t size,
                       detail::maybe_options how = {}, write_flags flags = write_flags::none) {
    return detail::submit_plain(on, how, [&](const lp_task_options *given, lp_task **out) {
        return detail::with_write_options(*given, flags, [&](const lp_write_options *used) {
            return lp_write_copy(on, path, bytes, size, used, out);
        });
    });
}

inline task write_copy(lp_pool *on, const char *path, const void *bytes, size_t size,
                       write_flags flags) {
    return write_copy(on, path, bytes, size, detail::maybe_options(), flags);
}

// Writes what `encode(lp::output)` appends. If it throws, the file is left alone.
template <class F>
task write_encoded(lp_pool *on, const char *path, F &&encode, detail::maybe_options how = {},
                   write_flags flags = write_flags::none) {
    return detail::submit_stored(
        on, std::forward<F>(encode), how,
        [&](void *arg, const lp_task_options *given, lp_task **out) {
            return detail::with_write_options(*given, flags, [&](const lp_write_options *used) {
                return lp_write_encoded(on, path, detail::run_encoder<std::decay_t<F>>, arg, used,
                                        out);
            });
        });
}

template <class F>
task write_encoded(lp_pool *on, const char *path, F &&encode, write_flags flags) {
    return write_encoded(on, path, std::forward<F>(encode), detail::maybe_options(), flags);
}

} // namespace LP_CXX_NAMESPACE
} // namespace lp

#endif
