// libpool's algorithms for C++17. algorithm.h states the rules of each call, and pool.hpp those of
// callbacks and exceptions. `how` is an lp::options.
//
// Iterators have random access, except in for_each. Different elements must be safe to write from
// different threads, which those of a std::vector<bool> are not.
#ifndef LP_ALGORITHM_HPP
#define LP_ALGORITHM_HPP

#include <pool/algorithm.h>
#include <pool/pool.hpp>

#include <functional>

namespace lp {
inline namespace LP_CXX_NAMESPACE {

namespace detail {

template <class Iterator> using value_of = typename std::iterator_traits<Iterator>::value_type;

template <class Iterator, class Tag>
inline constexpr bool is_iterator =
    std::is_base_of_v<Tag, typename std::iterator_traits<Iterator>::iterator_category>;

template <class Iterator> Iterator nth(const Iterator &first, size_t count) {
    static_assert(is_iterator<Iterator, std::random_access_iterator_tag>,
                  "this call needs iterators with random access");
    return first + static_cast<typename std::iterator_traits<Iterator>::difference_type>(count);
}

// A range that ends before it begins gives a count past every limit.
template <class Iterator> size_t count_of(const Iterator &first, const Iterator &last) {
    return static_cast<size_t>(last - first);
}

// Calls `finish` at the end of a block, also when an exception leaves it.
template <class F> struct finally {
    F finish;
    ~finally() {
        finish();
    }
};
template <class F> finally(F) -> finally<F>;

// The callbacks of an lp_sequence. `F` is the comparison, or the test of a partition.
template <class Iterator, class F> struct sequence {
    using T = value_of<Iterator>;

    // For these, a swap that is not needed costs less than a mispredicted branch.
    static constexpr bool is_cheap =
        std::is_trivially_copyable_v<T> && std::is_copy_constructible_v<T> && sizeof(T) <= 32 &&
        std::is_same_v<typename std::iterator_traits<Iterator>::reference, T &>;

    Iterator first;
    size_t count;
    const F &callback;
    catcher errors;
    T *buffer = nullptr;

    static sequence &of(void *arg) noexcept {
        return *static_cast<sequence *>(arg);
    }
    Iterator at(size_t position) const {
        return detail::nth(first, position);
    }

    static int less(void *arg, size_t a, size_t b, bool *out) noexcept {
        sequence &self = of(arg);
        return self.errors.guard([&] {
            *out =
                a < self.count
                    ? bool(self.callback(*self.at(a), *self.at(b)))
                    : bool(self.callback(self.buffer[a - self.count], self.buffer[b - self.count]));
        });
    }

    static int sort_few(void *arg, size_t begin, size_t end) noexcept {
        sequence &self = of(arg);
        return self.errors.guard([&] {
            const Iterator front = self.at(begin), last = self.at(end);
            for (Iterator next = front; ++next < last;) {
                Iterator hole = next;
                T held = std::move(*hole);
                const finally put_down{[&] { *hole = std::move(held); }};
                for (; hole != front && self.callback(held, *(hole - 1)); --hole)
                    *hole = std::move(*(hole - 1));
            }
        });
    }

    static void swap(void *arg, size_t a, size_t b, size_t length) noexcept {
        std::swap_ranges(of(arg).at(a), of(arg).at(a + length), of(arg).at(b));
    }

    template <class Test> size_t split_by(size_t begin, size_t end, const Test &test) const {
        Iterator front = at(begin);
        for (Iterator next = front, last = at(end); next != last; ++next) {
            const bool passes = bool(test(*next));
            if (is_cheap || (passes && front != next))
                std::iter_swap(front, next);
            front += passes;
        }
        return detail::count_of(first, front);
    }

    static int split_at_pivot(void *arg, size_t begin, size_t end, size_t pivot, bool or_equal,
                              size_t *middle) noexcept {
        sequence &self = of(arg);
        return self.errors.guard([&] {
            // A copy can stay in a register, since no swap could change it.
            std::conditional_t<is_cheap, T, decltype(*self.first)> limit = *self.at(pivot);
            const F &before = self.callback;
            *middle =
                or_equal
                    ? self.split_by(begin, end, [&](auto &&one) { return !before(limit, one); })
                    : self.split_by(begin, end, [&](auto &&one) { return before(one, limit); });
        });
    }

    static int split_by_test(void *arg, size_t begin, size_t end, size_t, bool,
                             size_t *middle) noexcept {
        sequence &self = of(arg);
        return self.errors.guard([&] { *middle = self.split_by(begin, end, self.callback); });
    }

    template <class From, class Move>
    void merge_runs(From a, From a_end, From b, From b_end, Move move) const {
        const finally move_the_rest{[&] {
            for (; a != a_end; ++a)
                move(a);
            for (; b != b_end; ++b)
                move(b);
        }};
        while (a != a_end && b != b_end) {
            const bool b_is_first = bool(callback(*b, *a));
            move(b_is_first ? b : a);
            a += !b_is_first;
            b += b_is_first;
        }
    }

    static int merge(void *arg, size_t a, size_t a_end, size_t b, size_t b_end,
                     size_t to) noexcept {
        sequence &self = of(arg);
        const auto in_buffer = [&](size_t position) {
            return self.buffer + (position - self.count);
        };
        return self.errors.guard([&] {
            if (to >= self.count)
                self.merge_runs(self.at(a), self.at(a_end), self.at(b), self.at(b_end),
                                [out = in_buffer(to)](Iterator from) mutable noexcept {
                                    ::new (static_cast<void *>(out++)) T(std::move(*from));
                                });
            else
                self.merge_runs(in_buffer(a), in_buffer(a_end), in_buffer(b), in_buffer(b_end),
                                [out = self.at(to)](T *from) mutable noexcept {
                                    *out++ = std::move(*from);
                                    from->~T();
                                });
        });
    }
};

template <class T> void free_buffer(T *buffer) noexcept {
    ::operator delete (buffer, std::align_val_t{alignof(T)});
}

// The callbacks of an lp_scanner. `write` gets a pointer, which is null if nothing comes before.
template <class Value, class Block, class Combine, class Write>
struct scanner : reduction<Value, Block, Combine> {
    using base = reduction<Value, Block, Combine>;
    const Write &write;

    static scanner &of(void *arg) noexcept {
        return *static_cast<scanner *>(static_cast<base *>(arg));
    }
    static int carry(void *arg, const void *left, void *right) noexcept {
        return of(arg).errors.guard([&] {
            Value merged(
                of(arg).combine(*static_cast<const Value *>(left), std::move(base::at(right))));
            base::at(right) = std::move(merged);
        });
    }
    static int produce(void *arg, size_t begin, size_t end, const void *before) noexcept {
        return of(arg).errors.guard(
            [&] { detail::call(of(arg).write, begin, end, static_cast<const Value *>(before)); });
    }
};

template <class Value, class Block, class Combine, class Write>
result<> run_scan(lp_pool *on, size_t count, const Value *initial, void *total, const Block &block,
                  const Combine &combine, const Write &write, maybe_options how) {
    static_assert(alignof(Value) <= 64, "values are aligned up to 64 bytes");
    using state = scanner<Value, Block, Combine, Write>;
    const lp_task_options used = how.get();
    state self{{block, combine, catcher(used.group != nullptr)}, write};
    const lp_scanner callbacks{sizeof(Value), state::make, state::carry, state::produce,
                               std::is_trivially_destructible_v<Value> ? nullptr : state::drop};
    typename state::base *arg = &self;
    return self.errors.finish(lp_scan(on, count, &callbacks, arg, initial, total, &used), used);
}

// A scan of a range, whose blocks are summed from left to right.
template <class Value, class Input, class Combine, class Write>
result<> scan_range(lp_pool *on, Input first, Input last, const Value *initial,
                    const Combine &combine, const Write &write, maybe_options how) {
    if (last < first)
        return report(LP_ERR_LIMIT);
    const auto block = [&](size_t begin, size_t end) {
        Input next = detail::nth(first, begin);
        Value sum = static_cast<Value>(*next);
        for (const Input stop = detail::nth(first, end); ++next != stop;)
            sum = static_cast<Value>(combine(std::move(sum), *next));
        return sum;
    };
    return detail::run_scan(on, detail::count_of(first, last), initial, nullptr, block, combine,
                            write, how);
}

// Writes a block's floating-point results, each as `before` plus a sum within the block. The last
// is then rounded exactly as the next block's `before` is. Adding the elements to `before` one by
// one could pass that value, and a distribution function would step down between the blocks.
template <bool inclusive, class Value, class Input, class Output, class Combine>
void write_rounded_sums(Input next, Input stop, Output to, const Value *before,
                        const Combine &combine) {
    const Value base = before ? *before : Value();
    Value last = base;
    for (Value within = static_cast<Value>(*next);; ++to) {
        const Value sum = before ? static_cast<Value>(combine(base, Value(within))) : within;
        *to = inclusive ? sum : std::exchange(last, sum);
        if (++next == stop)
            return;
        within = static_cast<Value>(combine(std::move(within), *next));
    }
}

template <class Iterator, class F> struct series {
    Iterator next, last;
    borrowed<const F> body;

    using element = std::remove_reference_t<decltype(*next)>;

    static int fetch(void *arg, void **item) noexcept {
        series &self = *static_cast<series *>(arg);
        return self.body.errors.guard([&] {
            if (self.next == self.last)
                return;
            *item = const_cast<std::remove_cv_t<element> *>(std::addressof(*self.next));
            ++self.next;
        });
    }
    static int run(void *arg, void *item) noexcept {
        auto &called = static_cast<series *>(arg)->body;
        return called.errors.guard(
            [&] { detail::call(called.callback, *static_cast<element *>(item)); });
    }
};

template <class Caller> int run_tile_3d(void *arg, const lp_tile_3d *tile) noexcept {
    return Caller::run(arg, *tile);
}

} // namespace detail

// ---- Sorting and partitioning ----
//
// If `less` or `test` throws, the range keeps each of its elements, in some order. Moving or
// swapping an element must not throw.

template <class Iterator, class Less = std::less<>>
result<> sort(lp_pool *on, Iterator first, Iterator last, const Less &less = {},
              detail::maybe_options how = {}) {
    using ops = detail::sequence<Iterator, Less>;
    const lp_task_options used = how.get();
    ops self{first, detail::count_of(first, last), less, detail::catcher(used.group != nullptr)};
    const lp_sequence callbacks{ops::less, ops::sort_few, ops::swap, ops::split_at_pivot, nullptr};
    return self.errors.finish(lp_sort_sequence(on, self.count, &callbacks, &self, &used), used);
}

// If there is no memory for a second range, it fails with LP_ERR_MEMORY and moves nothing.
template <class Iterator, class Less = std::less<>>
result<> stable_sort(lp_pool *on, Iterator first, Iterator last, const Less &less = {},
                     detail::maybe_options how = {}) {
    using ops = detail::sequence<Iterator, Less>;
    using T = typename ops::T;
    const lp_task_options used = how.get();
    ops self{first, detail::count_of(first, last), less, detail::catcher(used.group != nullptr)};
    if (self.count > SIZE_MAX / 4 / sizeof(T))
        return detail::report(LP_ERR_LIMIT);
    const std::unique_ptr<T, detail::releaser<detail::free_buffer<T>>> buffer(static_cast<T *>(
        ::operator new (self.count * sizeof(T), std::align_val_t{alignof(T)}, std::nothrow)));
    if (!(self.buffer = buffer.get()))
        return detail::report(LP_ERR_MEMORY);
    const lp_sequence callbacks{ops::less, ops::sort_few, nullptr, nullptr, ops::merge};
    return self.errors.finish(lp_stable_sort_sequence(on, self.count, &callbacks, &self, &used),
                              used);
}

// The same two with `<`.
template <class Iterator>
result<> sort(lp_pool *on, Iterator first, Iterator last, const options &how) {
    return lp::sort(on, first, last, std::less<>(), how);
}
template <class Iterator>
result<> stable_sort(lp_pool *on, Iterator first, Iterator last, const options &how) {
    return lp::stable_sort(on, first, last, std::less<>(), how);
}

// Returns where the elements that fail `test` begin.
template <class Iterator, class Test>
result<Iterator> partition(lp_pool *on, Iterator first, Iterator last, const Test &test,
                           detail::maybe_options how = {}) {
    using ops = detail::sequence<Iterator, Test>;
    const lp_task_options used = how.get();
    ops self{first, detail::count_of(first, last), test, detail::catcher(used.group != nullptr)};
    const lp_sequence callbacks{nullptr, nullptr, ops::swap, ops::split_by_test, nullptr};
    size_t passed = 0;
    const int status = lp_partition_sequence(on, self.count, &callbacks, &self, &passed, &used);
    return detail::and_then([&] { return self.errors.finish(status, used); },
                            [&] { return self.at(passed); });
}

// ---- Scans ----
//
// `combine` must be associative, but need not be commutative. In the scans of ranges it gets two
// sums as well as a sum and an element, and `out` may be `first` but must not otherwise overlap the
// input. There, floating-point sums of elements that are not negative never decrease, unless the
// compiler may reorder them, as with -ffast-math.

// `block(size_t begin, size_t end)` returns a block's value. `combine(left, right)` gets a const
// reference and an rvalue, and returns their merged value. `write(begin, end, const Value &before)`
// produces a block's results. Returns the value of `initial` and all the blocks.
template <class Block, class Combine, class Write,
          class Value = std::decay_t<std::invoke_result_t<const Block &, size_t, size_t>>>
result<Value> scan(lp_pool *on, size_t count, std::decay_t<Value> initial, const Block &block,
                   const Combine &combine, const Write &write, detail::maybe_options how = {}) {
    using values = detail::reduction<Value, Block, Combine>;
    alignas(Value) unsigned char place[sizeof(Value)];
    const auto produce = [&](size_t begin, size_t end, const Value *before) {
        detail::call(write, begin, end, *before);
    };
    return detail::and_then(
        [&] {
            return detail::run_scan(on, count, std::addressof(initial), place, block, combine,
                                    produce, how);
        },
        [&]() -> Value {
            if (count == 0)
                return std::move(initial);
            const std::unique_ptr<void, detail::releaser<values::drop>> made(place);
            return std::move(values::at(place));
        });
}

// Writes to `out[i]` the sum of the elements up to and including `first[i]`, in their own type.
template <class Input, class Output, class Combine = std::plus<>>
result<> inclusive_scan(lp_pool *on, Input first, Input last, Output out,
                        const Combine &combine = {}, detail::maybe_options how = {}) {
    using Value = detail::value_of<Input>;
    const auto write = [&](size_t begin, size_t end, const Value *before) {
        Input next = detail::nth(first, begin), stop = detail::nth(first, end);
        Output to = detail::nth(out, begin);
        if constexpr (std::is_floating_point_v<Value>) {
            detail::write_rounded_sums<true>(next, stop, to, before, combine);
        } else {
            Value sum =
                before ? static_cast<Value>(combine(*before, *next)) : static_cast<Value>(*next);
            *to = sum;
            while (++next != stop) {
                sum = static_cast<Value>(combine(std::move(sum), *next));
                *++to = sum;
            }
        }
    };
    return detail::scan_range<Value>(on, first, last, nullptr, combine, write, how);
}

// Writes to `out[i]` the sum of `initial` and the elements before `first[i]`, in the type of
// `initial`.
template <class Input, class Output, class Value, class Combine = std::plus<>>
result<> exclusive_scan(lp_pool *on, Input first, Input last, Output out, Value initial,
                        const Combine &combine = {}, detail::maybe_options how = {}) {
    const auto write = [&](size_t begin, size_t end, const Value *before) {
        Input next = detail::nth(first, begin), stop = detail::nth(first, end);
        Output to = detail::nth(out, begin);
        if constexpr (std::is_floating_point_v<Value>) {
            detail::write_rounded_sums<false>(next, stop, to, before, combine);
        } else {
            for (Value sum = *before; next != stop; ++next, ++to) {
                Value after = static_cast<Value>(combine(sum, *next));
                *to = std::exchange(sum, std::move(after));
            }
        }
    };
    return detail::scan_range(on, first, last, std::addressof(initial), combine, write, how);
}

// The same two with `+`.
template <class Input, class Output>
result<> inclusive_scan(lp_pool *on, Input first, Input last, Output out, const options &how) {
    return lp::inclusive_scan(on, first, last, out, std::plus<>(), how);
}
template <class Input, class Output, class Value>
result<> exclusive_scan(lp_pool *on, Input first, Input last, Output out, Value initial,
                        const options &how) {
    return lp::exclusive_scan(on, first, last, out, std::move(initial), std::plus<>(), how);
}

// ---- Loops ----

// Calls `run(element)` for each element. Forward iterators are enough; those go through
// lp_for_each.
template <class Iterator, class F>
result<> for_each(lp_pool *on, Iterator first, Iterator last, const F &run,
                  detail::maybe_options how = {}) {
    if constexpr (detail::is_iterator<Iterator, std::random_access_iterator_tag>) {
        if (last < first)
            return detail::report(LP_ERR_LIMIT);
        const auto run_range = [&](size_t begin, size_t end) {
            for (Iterator next = detail::nth(first, begin); begin < end; ++begin, ++next)
                detail::call(run, *next);
        };
        return lp::parallel_for(on, detail::count_of(first, last), run_range, how);
    } else {
        static_assert(detail::is_iterator<Iterator, std::forward_iterator_tag> &&
                          std::is_lvalue_reference_v<decltype(*first)>,
                      "for_each needs elements that stay where they are as the iterator moves on");
        using items = detail::series<Iterator, F>;
        const lp_task_options used = how.get();
        items self{first, last, {run, detail::catcher(used.group != nullptr)}};
        return self.body.errors.finish(lp_for_each(on, items::fetch, items::run, &self, &used),
                                       used);
    }
}

// lp_for_tiles_3d, of `run(const lp_tile_3d &)`.
template <class F>
result<> for_tiles_3d(lp_pool *on, const lp_tiling_3d &tiling, const F &run,
                      detail::maybe_options how = {}) {
    const lp_task_options used = how.get();
    detail::borrowed<const F> body{run, detail::catcher(used.group != nullptr)};
    return body.errors.finish(
        lp_for_tiles_3d(on, &tiling, detail::run_tile_3d<decltype(body)>, &body, &used), used);
}

// Submits a loop of `run(const lp_tile_3d &)`.
template <class F>
task submit_tiles_3d(lp_pool *on, const lp_tiling_3d &tiling, F &&run,
                     detail::maybe_options how = {}) {
    using caller = detail::submitted<const std::decay_t<F>>;
    return detail::submit_stored(on, std::forward<F>(run), how, [&](auto... rest) {
        return lp_submit_tiles_3d(on, &tiling, detail::run_tile_3d<caller>, rest...);
    });
}

} // namespace LP_CXX_NAMESPACE
} // namespace lp

#endif
