// libpool's futures for C++17: tasks that produce a value. pool.hpp states the rules of callbacks,
// handles and exceptions.
#ifndef LP_FUTURE_HPP
#define LP_FUTURE_HPP

#include <pool/pool.hpp>

namespace lp {
inline namespace LP_CXX_NAMESPACE {

namespace detail {

// A type of this namespace, so that code with and without exceptions shares no control block.
template <class T> struct future_state { std::optional<T> value; };

} // namespace detail

// An lp::task with a value, so it can be a parent, and be waited for or cancelled. Its copies share
// the value, which is destroyed once the task has finished and the last of them has gone.
template <class T> class future : public task {
  public:
    future() noexcept = default;

    // Waits, and gives the value, which lasts as long as this handle. It throws as wait() does, and
    // LP_ERR_INVALID for an empty future. Without exceptions it aborts instead, so ask wait()
    // first.
    T &get() const & {
#ifdef __cpp_exceptions
        wait_for_value();
#else
        detail::check(wait_for_value());
#endif
        return *state_->value;
    }
    void get() const && = delete; // the value would go with the temporary future: use take()

    // Waits, and moves the value out. The copies of this handle are left with a moved-from one.
    [[nodiscard]] result<T> take() const {
        return detail::and_then([&] { return wait_for_value(); },
                                [&]() -> T { return std::move(*state_->value); });
    }

  private:
    template <class F> friend auto async(lp_pool *, F &&, detail::maybe_options);

    future(task submitted, std::shared_ptr<detail::future_state<T>> state) noexcept
        : task(std::move(submitted)), state_(std::move(state)) {}

    // Moving a future into a plain lp::task takes its handle, and leaves its state.
    result<> wait_for_value() const {
        return *this && state_ ? wait() : detail::report(LP_ERR_INVALID);
    }

    std::shared_ptr<detail::future_state<T>> state_;
};

// Submits `run()`, and gives a future for what it returns, which need only be movable. `how` is an
// lp::options. One with a `plan` is refused with LP_ERR_INVALID.
template <class F> auto async(lp_pool *on, F &&run, detail::maybe_options how) {
    using T = std::decay_t<std::invoke_result_t<std::decay_t<F> &>>;
    static_assert(!std::is_void_v<T>, "for a callback that returns nothing, use lp::submit");
    auto state = std::make_shared<detail::future_state<T>>();
    if (const lp_task_options used = how.get(); used.plan) {
        const detail::outcome why(LP_ERR_INVALID, 0, "a future cannot be recorded in a plan");
        return future<T>(detail::refused(on, used.group, why), std::move(state));
    }
    task submitted = lp::submit(
        on, [state, stored = std::forward<F>(run)]() mutable { state->value.emplace(stored()); },
        how);
    return future<T>(std::move(submitted), std::move(state));
}

template <class F> auto async(lp_pool *on, F &&run) {
    return lp::async(on, std::forward<F>(run), detail::maybe_options());
}

} // namespace LP_CXX_NAMESPACE
} // namespace lp

#endif
