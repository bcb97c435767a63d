// libpool's scratch memory, for C++17. local.h states its rules.
#ifndef LP_LOCAL_HPP
#define LP_LOCAL_HPP

#include <pool/local.h>
#include <pool/pool.hpp>

#include <functional>

namespace lp {
inline namespace LP_CXX_NAMESPACE {

// A T for each thread that asks for one. It is also a range of all those values.
template <class T> class local {
    static_assert(alignof(T) <= 64, "values are aligned up to 64 bytes");

    template <class Value> class cursor {
      public:
        using iterator_category = std::forward_iterator_tag;
        using value_type = T;
        using difference_type = std::ptrdiff_t;
        using pointer = Value *;
        using reference = Value &;

        cursor() noexcept = default;
        explicit cursor(lp_local *values) noexcept : values_(values) {
            ++*this;
        }

        Value &operator*() const noexcept {
            return *value_;
        }
        Value *operator->() const noexcept {
            return value_;
        }
        cursor &operator++() noexcept {
            value_ = static_cast<Value *>(lp_local_next(values_, &next_));
            return *this;
        }
        cursor operator++(int) noexcept {
            return std::exchange(*this, std::next(*this));
        }
        bool operator==(const cursor &other) const noexcept {
            return value_ == other.value_;
        }
        bool operator!=(const cursor &other) const noexcept {
            return value_ != other.value_;
        }

      private:
        lp_local *values_ = nullptr;
        size_t next_ = 0;
        Value *value_ = nullptr;
    };

  public:
    using iterator = cursor<T>;
    using const_iterator = cursor<const T>;

    // Each value starts as T(), as a copy of `first`, or as what `make()` returns. `make` must be
    // copyable, and is called as const on many threads at once. T need not be movable.
    local() : local([] { return T(); }) {}
    explicit local(const T &first) : local([first] { return first; }) {}
    template <class Make, class = std::enable_if_t<std::is_invocable_v<const Make &> &&
                                                   !std::is_same_v<Make, T>>>
    explicit local(Make make)
        : make_(std::make_unique<maker>(
              [stored = std::move(make)](void *place) { ::new (place) T(stored()); })) {
        lp_local_options settings{};
        settings.size = sizeof(T);
        settings.init = init;
        settings.arg = make_.get();
        settings.drop = [](void *value) { static_cast<T *>(value)->~T(); };
        lp_local *created;
        detail::check(lp_local_create(&settings, &created));
        handle_.reset(created);
    }

    // The calling thread's value. It throws what making that throws. Without exceptions, it aborts
    // if there is no memory for the value.
    T &get() {
        void *value;
        if (const int status = lp_local_get(handle_.get(), &value))
            refuse(status);
        return *static_cast<T *>(value);
    }
    T &operator*() {
        return get();
    }
    T *operator->() {
        return std::addressof(get());
    }

    iterator begin() noexcept {
        return iterator(handle_.get());
    }
    iterator end() noexcept {
        return {};
    }
    const_iterator begin() const noexcept {
        return const_iterator(handle_.get());
    }
    const_iterator end() const noexcept {
        return {};
    }
    size_t size() const noexcept {
        return static_cast<size_t>(std::distance(begin(), end()));
    }

    // Destroys the values. No other thread may be using this object.
    void clear() noexcept {
        lp_local_clear(handle_.get());
    }

  private:
    using maker = std::function<void(void *place)>;

    // Carries an exception from init to refuse, past the C call between them.
    static std::exception_ptr &thrown() noexcept {
        static thread_local std::exception_ptr kept;
        return kept;
    }

    static int init(void *make, void *place) noexcept {
        return detail::attempt([&] { (*static_cast<const maker *>(make))(place); },
                               [](const std::exception_ptr &caught) {
                                   thrown() = caught;
                                   return int{LP_ERR_EXCEPTION};
                               });
    }

    __attribute__((noinline)) static void refuse(int status) {
        if (status == LP_ERR_EXCEPTION && thrown())
            std::rethrow_exception(std::exchange(thrown(), nullptr));
        detail::check(status);
    }

    std::unique_ptr<maker> make_;
    std::unique_ptr<lp_local, detail::releaser<lp_local_destroy>> handle_;
};

// lp_loop_slot. Outside a loop it throws, or without exceptions aborts.
inline size_t loop_slot() {
    const int slot = lp_loop_slot();
    detail::check(std::min(slot, 0));
    return static_cast<size_t>(slot);
}

} // namespace LP_CXX_NAMESPACE
} // namespace lp

#endif
