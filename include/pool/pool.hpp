// libpool for C++17: lambdas, handles that release themselves, and exceptions.
//
// Each call is the C call of the same name, and pool.h states its rules. parallel_for is lp_for,
// and wait_for is lp_wait_timeout. In addition:
//   - A callback returns nothing, and fails by throwing. The exception is rethrown in every wait
//     for its task, for a dependant, or for its group. Those waiters share one exception object.
//   - Any other failure, a cancellation, or a refused call is thrown as an lp::error.
//   - Handles convert to their C pointers, so the rest of the C API takes them. Such a pointer is
//     borrowed, so a temporary handle does not convert. Where a pool is expected, nullptr is the
//     default pool, or the scope's. Between separately built binaries, pass the C pointers.
//   - The submit calls keep a copy of the callback, moved in if it is an rvalue, and destroy it
//     before any wait returns. Only one that is not trivially copyable, or is aligned past 64
//     bytes, costs a heap allocation.
//     A recorded callback is always on the heap: one object serves every run, and is destroyed with
//     the plan.
//   - The callbacks of loops run on many threads at once, so they are called as const.
//
// With -fno-exceptions, a callback fails by calling lp_fail, and a call reports what it would
// throw:
//   - One that returns an lp::result gives the status there.
//   - A refused submission gives a task that has failed with that status, in the group if one was
//     named. If there is no memory for that either, or the pool is closed, the program aborts.
//   - A refused constructor prints the reason and aborts. To go on instead, use the C call.
#ifndef LP_POOL_HPP
#define LP_POOL_HPP

#if __cplusplus < 201703L
#error "pool.hpp needs C++17 or later; pool.h works with older standards"
#endif

#include <pool/pool.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <iterator>
#include <memory>
#include <new>
#include <optional>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

namespace lp {

// ---- Errors ----

// A libpool status as an exception. Thrown from a callback, it fails the task with its status, code
// and message, as lp_fail does. C code sees any other exception as LP_ERR_EXCEPTION, with what() as
// the message.
class LP_API error final : public std::runtime_error {
  public:
    explicit error(int status, int code = 0, const char *message = nullptr)
        : std::runtime_error(message ? message : lp_strerror(status)), status_(status),
          code_(code) {}

    int status() const noexcept {
        return status_;
    }
    int code() const noexcept {
        return code_;
    }

  private:
    int status_, code_;
};

// Plugins that were built with another version of this header, another standard library or without
// exceptions must not share its inline functions. The number rises whenever an options struct
// grows. Neither the namespace's name nor this macro is public.
#if defined(_LIBCPP_VERSION) && defined(__cpp_exceptions)
#define LP_CXX_NAMESPACE v2_libcxx
#elif defined(_LIBCPP_VERSION)
#define LP_CXX_NAMESPACE v2_libcxx_no_exceptions
#elif defined(__cpp_exceptions)
#define LP_CXX_NAMESPACE v2_libstdcxx
#else
#define LP_CXX_NAMESPACE v2_libstdcxx_no_exceptions
#endif
inline namespace LP_CXX_NAMESPACE {

// What a call returns that may fail: its value, or nothing. With -fno-exceptions, result<> is the
// status, and any other has a `status` and an optional `value`.
#ifdef __cpp_exceptions
template <class Value = void> using result = Value;
#else
template <class Value> struct status_and_value {
    int status;
    std::optional<Value> value; // empty unless the status is 0
};
template <class Value = void>
using result = std::conditional_t<std::is_void_v<Value>, int, status_and_value<Value>>;
#endif

// Nothing in this namespace is public.
namespace detail {

// Each function that depends on whether there are exceptions has two versions here:
//   check(status)          for a call that cannot return without having succeeded
//   report(status)         for a call that returns a result<>
//   report_from(...)       the same, with the failure of some tasks or of a group
//   and_then(first, make)  `make()` as a result, if `first()`, which gives a result<>, succeeds
//   attempt(body, keep)    calls `body`, and gives 0 or `keep(what it threw)`
//   fail_with(thrown)      fails the running task, and gives the status
#ifdef __cpp_exceptions

// One process may hold both standard libraries, and neither can rethrow the other's exceptions.
#ifdef _LIBCPP_VERSION
inline constexpr const char *exception_kind = "std::exception_ptr of libc++";
#else
inline constexpr const char *exception_kind = "std::exception_ptr of libstdc++";
#endif

inline void check(int status) {
    if (status)
        throw error(status);
}

inline void report(int status) {
    check(status);
}

template <class First, class Make> auto and_then(const First &first, const Make &make) {
    first();
    return make();
}

// The exception being handled. One of another language cannot be kept, and becomes bad_exception.
inline std::exception_ptr caught() noexcept {
    const std::exception_ptr thrown = std::current_exception();
    return thrown ? thrown : std::make_exception_ptr(std::bad_exception());
}

template <class F, class Keep> int attempt(const F &body, const Keep &keep) noexcept {
    try {
        body();
        return 0;
    } catch (...) {
        return keep(caught());
    }
}

inline int carry(const std::exception_ptr &thrown, const char *message) noexcept {
    return lp_fail_carrying(LP_ERR_EXCEPTION, 0, message, exception_kind,
                            new (std::nothrow) std::exception_ptr(thrown),
                            [](void *kept) { delete static_cast<std::exception_ptr *>(kept); });
}

inline int fail_with(const std::exception_ptr &thrown) noexcept {
    try {
        std::rethrow_exception(thrown);
    } catch (const error &failure) {
        return failure.status() ? lp_fail(failure.status(), failure.code(), failure.what())
                                : carry(thrown, failure.what());
    } catch (const std::exception &failure) {
        return carry(thrown, failure.what());
    } catch (...) {
        return carry(thrown, "an exception that is no std::exception");
    }
}

[[noreturn]] inline void throw_failure(const lp_failure &failure) {
    if (const void *kept = lp_task_failure_data(failure.task, exception_kind))
        std::rethrow_exception(*static_cast<const std::exception_ptr *>(kept));
    throw error(failure.status, failure.code, failure.message);
}

// Throws the first failure among the tasks that has this status. If none has, the call was refused.
[[noreturn]] inline void throw_status(int status, lp_task *const *tasks, size_t count) {
    lp_failure failure;
    for (size_t i = 0; i < count; i++)
        if (lp_task_failure(tasks[i], &failure) == 0 && failure.status == status)
            throw_failure(failure);
    throw error(status);
}

inline void report_from(int status, lp_task *const *tasks, size_t count) {
    if (status)
        throw_status(status, tasks, count);
}

inline void report_from(int status, lp_group *members) {
    lp_failure failure;
    if (status && lp_group_failure(members, &failure) == 0 && failure.status == status)
        throw_failure(failure);
    check(status);
}

#else

inline void check(int status) noexcept {
    if (!status)
        return;
    std::fprintf(stderr, "libpool: a call was refused, and exceptions are off: %s\n",
                 lp_strerror(status));
    std::abort();
}

inline int report(int status) noexcept {
    return status;
}

template <class... Source> int report_from(int status, const Source &...) noexcept {
    return status;
}

template <class First, class Make>
auto and_then(const First &first, const Make &make) -> result<decltype(make())> {
    if (const int status = first())
        return {status, std::nullopt};
    return {0, make()};
}

template <class F, class Keep> int attempt(const F &body, const Keep &) noexcept {
    body();
    return 0;
}

inline int fail_with(const std::exception_ptr &) noexcept {
    return LP_ERR_EXCEPTION;
}

#endif

template <auto Release> struct releaser {
    template <class Handle> void operator()(Handle *handle) const noexcept {
        Release(handle);
    }
};

} // namespace detail

// ---- Handles ----

// A counted handle. Destroying it neither waits for the task nor stops it. An empty one counts as
// finished.
class task {
  public:
    task() noexcept = default;
    // Takes over a handle from the C API.
    explicit task(lp_task *handle) noexcept : handle_(handle) {}
    task(const task &other) noexcept : handle_(other.handle_) {
        lp_retain(handle_);
    }
    task(task &&other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
    task &operator=(task other) noexcept {
        std::swap(handle_, other.handle_);
        return *this;
    }
    ~task() {
        if (handle_)
            lp_release(handle_);
    }

    operator lp_task *() const &noexcept {
        return handle_;
    }
    operator lp_task *() const && = delete;
    explicit operator bool() const noexcept {
        return handle_ != nullptr;
    }
    friend void lp_release(const task &) = delete; // the destructor does that

    result<> wait() const {
        return detail::report_from(lp_wait(handle_), &handle_, 1);
    }

    result<> wait_related() const {
        return detail::report_from(lp_wait_related(handle_), &handle_, 1);
    }

    // Waits at most `timeout`. False if the time ran out first; a failed task throws as in wait().
    // Without exceptions, true means that wait() gives the status at once.
    template <class Rep, class Period>
    [[nodiscard]] bool wait_for(std::chrono::duration<Rep, Period> timeout) const {
        const double ns = std::chrono::duration<double, std::nano>(timeout).count();
        const uint64_t limit = ns >= 0x1p64 ? UINT64_MAX : ns > 0 ? static_cast<uint64_t>(ns) : 0;
        const int status = lp_wait_timeout(handle_, limit, nullptr);
        if (status == LP_ERR_TIMEOUT)
            return false;
        detail::report(status);
        wait();
        return true;
    }

    void cancel() const noexcept {
        lp_cancel(handle_);
    }

    // Ends a manual task. False if it has no `start` and something else had already ended it.
    // Without exceptions, also false if the call is refused.
    bool complete(int status = 0, int code = 0, const char *message = nullptr) const {
        const int refusal = lp_complete_with(handle_, status, code, message);
        detail::report(refusal == LP_ERR_CANCELLED ? 0 : refusal);
        return refusal == 0;
    }

  private:
    lp_task *handle_ = nullptr;
};

// Destroying a group neither waits for its members nor stops them.
class group {
  public:
    group() {
        lp_group *created;
        detail::check(lp_group_create(&created));
        handle_.reset(created);
    }

    operator lp_group *() const &noexcept {
        return handle_.get();
    }
    operator lp_group *() const && = delete;
    friend void lp_group_release(const group &) = delete; // the destructor does that

    result<> wait() const {
        return detail::report_from(lp_group_wait(*this), handle_.get());
    }

    result<> wait_related() const {
        return detail::report_from(lp_group_wait_related(*this), handle_.get());
    }

    result<> cancel() const {
        return detail::report(lp_group_cancel(*this));
    }

  private:
    friend class scope;

    explicit group(lp_group *created) noexcept : handle_(created) {}

    std::unique_ptr<lp_group, detail::releaser<lp_group_release>> handle_;
};

// A group whose pool, priority and cancellation reach all that its members start. Work enters it
// through lp::options().group(scope), not by running while the object exists. Destroying it neither
// waits for that work nor stops it.
class scope : public group {
  public:
    explicit scope(const lp_scope_options &settings) : group(create(settings)) {}
    explicit scope(lp_pool *on = nullptr, lp_priority priority = LP_PRIORITY_NORMAL)
        : scope(with(on, priority)) {}

  private:
    static lp_scope_options with(lp_pool *on, lp_priority priority) noexcept {
        lp_scope_options settings{};
        settings.pool = on;
        settings.priority = priority;
        return settings;
    }

    static lp_group *create(const lp_scope_options &settings) {
        lp_group *created;
        detail::check(lp_scope_create(&settings, &created));
        return created;
    }
};

// Destroying a pool finishes what was submitted, so declare it after the data of its tasks. If the
// destructor runs inside the pool's own work, the pool is not destroyed. A moved-from lp::pool
// stands for the default pool.
class pool {
  public:
    explicit pool(const lp_pool_options &settings) {
        lp_pool *created;
        detail::check(lp_pool_create(&settings, &created));
        handle_.reset(created);
    }
    explicit pool(unsigned threads = 0) : pool(with_threads(threads)) {}

    operator lp_pool *() const &noexcept {
        return handle_.get();
    }
    operator lp_pool *() const && = delete;
    friend void lp_pool_destroy(const pool &) = delete; // the destructor does that

    // Waits until no task is unfinished. It rethrows no task's exception; use a group for that.
    result<> wait() const {
        return detail::report(lp_pool_wait(*this));
    }

    result<> resize(unsigned threads) const {
        return detail::report(lp_pool_resize(*this, threads));
    }

  private:
    static lp_pool_options with_threads(unsigned threads) noexcept {
        lp_pool_options settings{};
        settings.threads = threads;
        return settings;
    }

    std::unique_ptr<lp_pool, detail::releaser<lp_pool_destroy>> handle_;
};

// lp_pool_configure_default.
inline result<> configure_default_pool(const lp_pool_options &settings) {
    return detail::report(lp_pool_configure_default(&settings));
}

// The result is borrowed, and is nullptr outside any task.
inline lp_pool *current_pool() noexcept {
    return lp_current_pool();
}

// ---- Blocking outside the library ----

// Calls lp_blocking_begin, and lp_blocking_end when it is destroyed. Make it a local variable.
class [[nodiscard]] blocking_region {
  public:
    [[nodiscard]] blocking_region() {
        detail::check(lp_blocking_begin());
    }
    blocking_region(const blocking_region &) = delete;
    blocking_region &operator=(const blocking_region &) = delete;
    ~blocking_region() {
        lp_blocking_end();
    }
};

// ---- Options ----

// The fields of lp_task_options, set in a chain: lp::options().after(a, b).name("tonemap").
// It holds handles to the parents, and borrows the group, the plan and the name. Setters return a
// reference, so `auto &how = lp::options().name("x")` dangles: store a chain by value.
class options {
  public:
    // Adds parents, which are lp::task, lp_task * or ranges of them. More than four in all take an
    // allocation.
    template <class... Tasks> options &after(const Tasks &...parents) {
        (add_parent(parents), ...);
        return *this;
    }
    // Adds parents as after() does, but the task runs even if these fail or are cancelled.
    template <class... Tasks> options &order_only(const Tasks &...parents) {
        const size_t before = parent_count();
        after(parents...);
        task *all = many_.empty() ? few_.data() : many_.data();
        std::rotate(all + fields_.order_only, all + before, all + parent_count());
        fields_.order_only += parent_count() - before;
        return *this;
    }
    options &grain(size_t units) noexcept {
        return set(&lp_task_options::grain, units);
    }
    options &concurrency(size_t threads) noexcept {
        return set(&lp_task_options::concurrency, threads);
    }
    options &group(lp_group *joined) noexcept {
        return set(&lp_task_options::group, joined);
    }
    options &plan(lp_plan *recorded_in) noexcept {
        return set(&lp_task_options::plan, recorded_in);
    }
    options &name(const char *text) noexcept {
        return set(&lp_task_options::name, text);
    }
    options &priority(lp_priority level) noexcept {
        return set(&lp_task_options::priority, level);
    }
    options &timed(bool on = true) noexcept {
        return set(&lp_task_options::timed, on ? 1 : 0);
    }

    // Gives the options for a C call. The result borrows from this object, so with a temporary it
    // lasts only for the statement.
    lp_task_options get() const noexcept {
        static_assert(std::is_standard_layout_v<task> && sizeof(task) == sizeof(lp_task *));
        lp_task_options result = fields_;
        const task *parents = many_.empty() ? few_.data() : many_.data();
        result.after = reinterpret_cast<lp_task *const *>(parents);
        result.after_count = parent_count();
        return result;
    }

  private:
    size_t parent_count() const noexcept {
        return many_.empty() ? few_count_ : many_.size();
    }

    template <class Field> options &set(Field lp_task_options::*field, Field value) noexcept {
        fields_.*field = value;
        return *this;
    }

    template <class Range, class = decltype(std::begin(std::declval<const Range &>()))>
    void add_parent(const Range &parents) {
        for (const auto &parent : parents)
            add_parent(parent);
    }

    void add_parent(lp_task *handle) {
        lp_retain(handle);
        task parent(handle);
        if (few_count_ < few_.size()) {
            few_[few_count_++] = std::move(parent);
            return;
        }
        if (many_.empty())
            many_.assign(few_.begin(), few_.end());
        many_.push_back(std::move(parent));
    }

    lp_task_options fields_{};
    std::array<task, 4> few_;
    size_t few_count_ = 0;
    std::vector<task> many_; // all of the parents, once `few_` is too short
};

// ---- From C's callbacks to C++'s ----

namespace detail {

// An lp::options, or none. Building an empty one would cost as much as a small task does.
class maybe_options {
  public:
    maybe_options() noexcept = default;
    maybe_options(const options &given) noexcept : given_(&given) {}

    lp_task_options get() const noexcept {
        return given_ ? given_->get() : lp_task_options{};
    }

  private:
    const options *given_ = nullptr;
};

template <class F, class... Args> void call(F &callback, Args &&...args) {
    static_assert(std::is_void_v<std::invoke_result_t<F &, Args...>>,
                  "a callback returns nothing; to fail, throw");
    callback(std::forward<Args>(args)...);
}

// A submitted callback, whose exception stays with its task.
template <class F> struct submitted {
    template <class... Args> static int run(void *arg, Args... args) noexcept {
        return attempt([&] { call(*static_cast<F *>(arg), std::move(args)...); }, fail_with);
    }
};

// Keeps the first exception of a blocking call on the caller's stack, to rethrow it afterwards.
class catcher {
  public:
    explicit catcher(bool has_group = false) noexcept : has_group_(has_group) {}

    template <class F> int guard(const F &body) noexcept {
        return attempt(body, [this](const std::exception_ptr &thrown) { return keep(thrown); });
    }

    void rethrow() const {
        if (first_)
            std::rethrow_exception(first_);
    }

    // Throws a loop's failure: its own exception, or else what it inherited from a parent.
    result<> finish(int status, const lp_task_options &used) const {
        rethrow();
        return report_from(status, used.after + used.order_only,
                           used.after_count - used.order_only);
    }

  private:
    int keep(const std::exception_ptr &thrown) noexcept {
        // This only picks the writer. The end of the call publishes what it wrote.
        if (!taken_.exchange(true, std::memory_order_relaxed))
            first_ = thrown;
        return has_group_ ? fail_with(thrown) : LP_ERR_EXCEPTION;
    }

    std::exception_ptr first_;
    std::atomic<bool> taken_{false};
    bool has_group_;
};

// A callback of a blocking call, which is borrowed.
template <class F> struct borrowed {
    F &callback;
    catcher errors;

    template <class... Args> static int run(void *arg, Args... args) noexcept {
        auto &self = *static_cast<borrowed *>(arg);
        return self.errors.guard([&] { call(self.callback, args...); });
    }
};

template <class Caller> int run_tile(void *arg, const lp_tile *tile) noexcept {
    return Caller::run(arg, *tile);
}

template <class F> int run_start(void *arg, lp_task *handle) noexcept {
    lp_retain(handle);
    return submitted<F>::run(arg, task(handle));
}

// What a C call gave. Make it from a status while errno is still that of the call.
struct outcome {
    outcome(int result) noexcept : outcome(result, result == LP_ERR_IO ? errno : 0, nullptr) {}
    outcome(int result, int detail, const char *reason) noexcept
        : status(result), code(detail), message(reason) {}

    int status, code;
    const char *message; // or null
};

// Reports a refused submission.
inline task refused([[maybe_unused]] lp_pool *on, [[maybe_unused]] lp_group *joined, outcome why) {
#ifdef __cpp_exceptions
    throw error(why.status, why.code, why.message);
#else
    lp_task_options used{};
    used.group = joined;
    lp_task *handle;
    check(lp_submit_manual(on, nullptr, nullptr, &used, &handle) ? why.status : 0);
    lp_complete_with(handle, why.status, why.code, why.message);
    return task(handle);
#endif
}

// Calls `c_call(options, out)`, which gives a status or an outcome.
template <class CCall> task submit_plain(lp_pool *on, maybe_options how, CCall c_call) {
    const lp_task_options used = how.get();
    lp_task *handle = nullptr;
    const outcome made = c_call(&used, &handle);
    return made.status ? refused(on, used.group, made) : task(handle);
}

// Gives a copy of `object` to the plan, which will destroy it. On an error it is gone already.
template <class T> int keep(lp_plan *keeper, T &&object, std::decay_t<T> **out) {
    using stored = std::decay_t<T>;
    auto copy = std::make_unique<stored>(std::forward<T>(object));
    const int status =
        lp_plan_keep(keeper, copy.get(), [](void *kept) { delete static_cast<stored *>(kept); });
    *out = status ? nullptr : copy.release();
    return status;
}

// Stores the callback, and calls `c_call(arg, options, out)`.
template <class F, class CCall>
inline task submit_stored(lp_pool *on, F &&callback, maybe_options how, CCall c_call) {
    using stored = std::decay_t<F>;
    lp_task_options used = how.get();
    lp_task *handle;
    if (used.plan) {
        stored *kept;
        outcome made = keep(used.plan, std::forward<F>(callback), &kept);
        if (made.status || (made = c_call(kept, &used, &handle)).status)
            return refused(on, used.group, made);
    } else if constexpr (std::is_trivially_copyable_v<stored> && alignof(stored) <= 64) {
        stored copy(std::forward<F>(callback));
        used.arg_size = sizeof copy;
        if (const outcome made = c_call(std::addressof(copy), &used, &handle); made.status)
            return refused(on, used.group, made);
    } else {
        auto copy = std::make_unique<stored>(std::forward<F>(callback));
        used.cleanup = [](void *arg, int) { delete static_cast<stored *>(arg); };
        if (const outcome made = c_call(copy.get(), &used, &handle); made.status)
            return refused(on, used.group, made);
        [[maybe_unused]] const stored *owned_by_the_task = copy.release();
    }
    return task(handle);
}

template <class Value, class Block, class Combine> struct reduction {
    const Block &block;
    const Combine &combine;
    catcher errors;

    static Value &at(void *place) noexcept {
        return *std::launder(static_cast<Value *>(place));
    }
    static int make(void *arg, size_t begin, size_t end, void *place) noexcept {
        auto &self = *static_cast<reduction *>(arg);
        return self.errors.guard([&] { ::new (place) Value(self.block(begin, end)); });
    }
    static int merge(void *arg, void *left, void *right) noexcept {
        auto &self = *static_cast<reduction *>(arg);
        return self.errors.guard([&] {
            Value merged(self.combine(std::move(at(left)), std::move(at(right))));
            at(left) = std::move(merged);
        });
    }
    static void drop(void *place) noexcept {
        at(place).~Value();
    }
};

} // namespace detail

// ---- Submitting ----
//
// Here and below, `how` is an lp::options.

// Submits `run()`.
template <class F> task submit(lp_pool *on, F &&run, detail::maybe_options how = {}) {
    return detail::submit_stored(on, std::forward<F>(run), how, [&](auto... rest) {
        return lp_submit(on, detail::submitted<std::decay_t<F>>::run, rest...);
    });
}

// Submits a barrier.
inline task submit(lp_pool *on, std::nullptr_t, detail::maybe_options how = {}) {
    return detail::submit_plain(
        on, how, [&](auto... rest) { return lp_submit(on, nullptr, nullptr, rest...); });
}

// Submits a loop of `run(size_t begin, size_t end)`.
template <class F>
task submit_for(lp_pool *on, size_t count, F &&run, detail::maybe_options how = {}) {
    return detail::submit_stored(on, std::forward<F>(run), how, [&](auto... rest) {
        return lp_submit_for(on, count, detail::submitted<const std::decay_t<F>>::run, rest...);
    });
}

// Submits a loop of `run(const lp_tile &)`.
template <class F>
task submit_tiles(lp_pool *on, const lp_tiling &tiling, F &&run, detail::maybe_options how = {}) {
    using caller = detail::submitted<const std::decay_t<F>>;
    return detail::submit_stored(on, std::forward<F>(run), how, [&](auto... rest) {
        return lp_submit_tiles(on, &tiling, detail::run_tile<caller>, rest...);
    });
}

// Submits a manual task. `start(lp::task)` passes the handle to whoever will complete it. If it
// throws, it must have started nothing.
template <class F> task submit_manual(lp_pool *on, F &&start, detail::maybe_options how = {}) {
    return detail::submit_stored(on, std::forward<F>(start), how, [&](auto... rest) {
        return lp_submit_manual(on, detail::run_start<std::decay_t<F>>, rest...);
    });
}

// Submits a manual task without `start`.
[[nodiscard]] inline task submit_manual(lp_pool *on, std::nullptr_t,
                                        detail::maybe_options how = {}) {
    return detail::submit_plain(
        on, how, [&](auto... rest) { return lp_submit_manual(on, nullptr, nullptr, rest...); });
}

// ---- Plans ----

// A graph that is recorded once, through lp::options().plan(...), and run many times. Destroying it
// neither waits for its runs nor stops them. `on` must exist whenever a run is submitted.
class plan {
  public:
    explicit plan(lp_pool *on = nullptr) : pool_(on) {
        lp_plan *created;
        detail::check(lp_plan_create(on, &created));
        handle_.reset(created);
    }

    operator lp_plan *() const &noexcept {
        return handle_.get();
    }
    operator lp_plan *() const && = delete;
    friend void lp_plan_release(const plan &) = delete; // the destructor does that

    // Submits one run.
    task submit(detail::maybe_options how = {}) const {
        return detail::submit_plain(pool_, how,
                                    [&](auto... rest) { return lp_plan_submit(*this, rest...); });
    }

  private:
    template <class Values> friend class plan_with;

    lp_pool *pool_;
    std::unique_ptr<lp_plan, detail::releaser<lp_plan_release>> handle_;
};

// A plan whose runs each bring their own Values.
template <class Values> class plan_with : public plan {
    static_assert(std::is_trivially_copyable_v<Values> && alignof(Values) <= 64,
                  "values are copied as bytes, and aligned up to 64");

  public:
    explicit plan_with(lp_pool *on = nullptr) : plan(on) {
        void *block;
        detail::check(lp_plan_values(*this, sizeof(Values), &block));
        values_ = static_cast<Values *>(block);
    }

    // The values of the run in progress, for steps to capture. The pointer lasts as long as they
    // do, even if this object does not.
    Values *values() const noexcept {
        return values_;
    }

    using plan::submit;
    task submit(const Values &of_run, detail::maybe_options how = {}) const {
        return detail::submit_plain(pool_, how, [&](auto... rest) {
            return lp_plan_submit_values(*this, std::addressof(of_run), sizeof of_run, rest...);
        });
    }

  private:
    Values *values_;
};

// ---- Blocking calls, which borrow their callbacks ----

// lp_for, of `run(size_t begin, size_t end)`.
template <class F>
result<> parallel_for(lp_pool *on, size_t count, const F &run, detail::maybe_options how = {}) {
    const lp_task_options used = how.get();
    detail::borrowed<const F> body{run, detail::catcher(used.group != nullptr)};
    return body.errors.finish(lp_for(on, count, decltype(body)::run, &body, &used), used);
}

// lp_for_tiles, of `run(const lp_tile &)`.
template <class F>
result<> for_tiles(lp_pool *on, const lp_tiling &tiling, const F &run,
                   detail::maybe_options how = {}) {
    const lp_task_options used = how.get();
    detail::borrowed<const F> body{run, detail::catcher(used.group != nullptr)};
    return body.errors.finish(
        lp_for_tiles(on, &tiling, detail::run_tile<decltype(body)>, &body, &used), used);
}

// Runs `a()` and `b()`, unless their scope is cancelled. If both throw, the exception of `a` wins.
template <class A, class B> result<> join(lp_pool *on, A &&a, B &&b) {
    detail::borrowed<A> first{a, detail::catcher()};
    detail::borrowed<B> second{b, detail::catcher()};
    const int status = lp_join(on, decltype(first)::run, &first, decltype(second)::run, &second);
    if (status) {
        first.errors.rethrow();
        second.errors.rethrow();
    }
    return detail::report(status);
}

// Merges the results of `block(size_t begin, size_t end)` with `combine(left, right)`, which gets
// two rvalues and returns their merged value. The values need only be movable. A count of 0 gives
// `if_empty`, which is otherwise unused.
template <class Block, class Combine,
          class Value = std::decay_t<std::invoke_result_t<const Block &, size_t, size_t>>>
[[nodiscard]] result<Value> reduce(lp_pool *on, size_t count, std::decay_t<Value> if_empty,
                                   const Block &block, const Combine &combine,
                                   detail::maybe_options how = {}) {
    static_assert(alignof(Value) <= 64, "values are aligned up to 64 bytes");
    using reduction = detail::reduction<Value, Block, Combine>;
    const lp_task_options used = how.get();
    reduction state{block, combine, detail::catcher(used.group != nullptr)};
    const lp_reducer reducer{sizeof(Value), reduction::make, reduction::merge, reduction::drop};
    alignas(Value) unsigned char place[sizeof(Value)];
    const int status = lp_reduce(on, count, &reducer, &state, place, &used);
    return detail::and_then([&] { return state.errors.finish(status, used); },
                            [&]() -> Value {
                                if (count == 0)
                                    return std::move(if_empty);
                                const std::unique_ptr<void, detail::releaser<reduction::drop>> made(
                                    place);
                                return std::move(reduction::at(place));
                            });
}

} // namespace LP_CXX_NAMESPACE
} // namespace lp

#endif
