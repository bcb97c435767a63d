// local.hpp, future.hpp and algorithm.hpp. The C suites test what they share with the C calls.
#include <pool/algorithm.hpp>
#include <pool/future.hpp>
#include <pool/local.hpp>

#include <cmath>
#include <deque>
#include <forward_list>
#include <numeric>
#include <string>

#include "cpp/suite.hpp"

namespace {

// ---- Storage for each thread ----

TEST(local_values_start_as_asked_and_are_visited) {
    lp::local<std::atomic<size_t>> zeroed;
    lp::local<size_t> copied(1000);
    lp::local<std::unique_ptr<size_t>> made([] { return std::make_unique<size_t>(); });
    lp::parallel_for(pool, 500, [&](size_t begin, size_t end) {
        zeroed->fetch_add(end - begin);
        *copied += end - begin;
        *made.get() += end - begin;
    });
    const lp::local<size_t> moved = std::move(copied);
    EXPECT_EQ(std::accumulate(zeroed.begin(), zeroed.end(), size_t{0}), 500);
    EXPECT_EQ(std::accumulate(moved.begin(), moved.end(), size_t{0}), 500 + 1000 * moved.size());
    size_t total = 0;
    for (auto at = made.begin(); at != made.end();)
        total += **at++;
    EXPECT_EQ(total, 500);
}

TEST(a_local_value_that_throws_is_not_made_and_the_others_are_destroyed) {
    const auto held = std::make_shared<int>(0);
    lp::local<std::shared_ptr<int>> copies([&] { return (*held)++ ? held : throw oops{3}; });
    EXPECT_EQ(oops_from([&] { lp::parallel_for(pool, 1, [&](size_t, size_t) { *copies; }); }), 3);
    EXPECT(copies.size() == 0 && *copies == held && held.use_count() == 2);
    copies.clear();
    EXPECT(copies.size() == 0 && held.use_count() == 1);
}

TEST(a_loop_slot_indexes_scratch_and_throws_outside_a_loop) {
    std::array<size_t, 3> units{};
    lp::parallel_for(
        pool, 500, [&](size_t begin, size_t end) { units.at(lp::loop_slot()) += end - begin; },
        lp::options().concurrency(units.size()));
    EXPECT_EQ(units[0] + units[1] + units[2], 500);
    EXPECT_EQ(status_from(lp::loop_slot), LP_ERR_STATE);
}

TEST(the_default_pool_takes_options_until_it_exists) {
    lp_pool_options settings{};
    settings.slots = 33;
    lp::configure_default_pool(settings);
    EXPECT(lp_pool_slots(nullptr) == 33 && lp_pool_slots(pool) != 33);
    EXPECT_EQ(status_from([&] { lp::configure_default_pool(settings); }), LP_ERR_STATE);
}

// ---- Sorting and partitioning ----

TEST(plain_keys_are_sorted_and_partitioned) {
    std::vector<int> keys(5000), wanted(5000);
    std::iota(wanted.begin(), wanted.end(), 0);
    const auto is_low = [](int key) { return key < 1234; };
    for (int kind = 0; kind < 3; kind++) {
        std::transform(wanted.begin(), wanted.end(), keys.begin(),
                       [](int i) { return i * 337 % 5000; });
        if (kind == 2) {
            EXPECT_EQ(lp::partition(pool, keys.begin(), keys.end(), is_low) - keys.begin(), 1234);
            EXPECT(std::is_partitioned(keys.begin(), keys.end(), is_low));
        }
        kind ? lp::sort(pool, keys.begin(), keys.end(), lp::options().concurrency(2))
             : lp::stable_sort(pool, keys.begin(), keys.end(), lp::options().name("keys"));
        EXPECT(keys == wanted);
    }
    EXPECT_EQ(status_from([&] { lp::sort(pool, keys.end(), keys.begin()); }), LP_ERR_LIMIT);
}

// These can only be moved, have no default, and are not next to each other in memory.
TEST(a_comparison_that_throws_at_any_point_loses_no_element) {
    struct owner {
        explicit owner(int number) : held(std::make_unique<int>(number)) {}
        std::unique_ptr<int> held;
    };
    constexpr int count = 1100;
    std::atomic<int> calls_left{};
    const auto less = [&](const owner &a, const owner &b) {
        if (calls_left.fetch_sub(1, std::memory_order_relaxed) == 0)
            throw oops{4};
        return *a.held % 97 < *b.held % 97;
    };
    const auto is_low = [&](const owner &one) { return less(one, owner(50)); };
    for (int kind = 0; kind < 3; kind++)
        for (int fatal = 0, thrown = 4; thrown; fatal += 1 + std::min(fatal, 400)) {
            std::deque<owner> all;
            for (int i = 0; i < count; i++)
                all.emplace_back(i);
            calls_left = fatal;
            thrown = oops_from([&] {
                kind == 0   ? lp::sort(pool, all.begin(), all.end(), less)
                : kind == 1 ? lp::stable_sort(pool, all.begin(), all.end(), less)
                            : void(lp::partition(pool, all.begin(), all.end(), is_low));
            });
            EXPECT_EQ(thrown, calls_left < 0 ? 4 : 0);
            std::array<int, count> seen{};
            int last = -1;
            for (const owner &one : all) {
                EXPECT(one.held && !seen.at(size_t(*one.held))++);
                const int rank =
                    kind == 2 ? *one.held % 97 >= 50 : *one.held % 97 * count + kind * *one.held;
                EXPECT(thrown || std::exchange(last, rank) <= rank);
            }
        }
}

// ---- Scans ----

TEST(scans_of_ranges_agree_with_the_standard_ones) {
    std::vector<unsigned> numbers(3001), wanted(3001);
    std::iota(numbers.begin(), numbers.end(), 1U);
    std::inclusive_scan(numbers.begin(), numbers.end(), wanted.begin());
    lp::inclusive_scan(pool, numbers.begin(), numbers.end(), numbers.begin());
    EXPECT(numbers == wanted);
    std::exclusive_scan(numbers.begin(), numbers.end(), wanted.begin(), 5U);
    lp::exclusive_scan(pool, numbers.begin(), numbers.end(), numbers.begin(), 5U,
                       lp::options().grain(7));
    EXPECT(numbers == wanted);
}

// Half of the weights are 0, and must never be picked by a search of the sums.
TEST(a_scan_of_weights_never_steps_down) {
    std::vector<float> weights(50001), through(weights.size());
    for (size_t i = 0; i < weights.size(); i += 2)
        weights[(i + 1) % weights.size()] = float(i * 7919 % 1009) / 997;
    lp::inclusive_scan(pool, weights.begin(), weights.end(), through.begin());
    std::vector<float> below = weights;
    lp::exclusive_scan(pool, below.begin(), below.end(), below.begin(), 0.0F);
    EXPECT(below[0] == 0 && std::equal(below.begin() + 1, below.end(), through.begin()));
    double exact = 0;
    for (size_t i = 0; i < weights.size(); i++) {
        exact += double(weights[i]);
        EXPECT(weights[i] > 0 ? through[i] >= below[i] : through[i] == below[i]);
        EXPECT(std::abs(double(through[i]) - exact) <= exact * 1e-5);
    }
}

TEST(a_scan_keeps_its_operands_in_order_and_destroys_its_values) {
    const std::string text = "the quick brown fox jumps over the lazy dog";
    size_t fatal = SIZE_MAX;
    const auto spell = [&](size_t count) {
        const auto check = [&](size_t begin, size_t, const std::string &before) {
            EXPECT(before == ">" + text.substr(0, begin));
            if (begin == fatal)
                throw oops{6};
        };
        return lp::scan(
            pool, count, ">",
            [&](size_t begin, size_t end) { return text.substr(begin, end - begin); },
            std::plus<>(), check, lp::options().grain(3));
    };
    EXPECT(spell(text.size()) == ">" + text && spell(0) == ">");
    fatal = 30;
    EXPECT_EQ(oops_from([&] { spell(text.size()); }), 6);
}

// ---- Loops ----

TEST(for_each_takes_forward_and_random_iterators) {
    std::forward_list<int> list(3000, 1);
    std::vector<int> array(3000, 1);
    const auto triple = [](int &one) { one *= 3; };
    lp::for_each(pool, list.begin(), list.end(), triple);
    lp::for_each(pool, array.begin(), array.end(), triple);
    EXPECT(std::count(list.begin(), list.end(), 3) == 3000 && array == std::vector<int>(3000, 3));

    const lp::group job;
    const auto throws = [](const int &) { throw oops{7}; };
    EXPECT_EQ(oops_from([&] {
                  lp::for_each(pool, list.cbegin(), list.cend(), throws, lp::options().group(job));
              }),
              7);
    EXPECT_EQ(oops_from([&] { job.wait(); }), 7);
}

TEST(tiles_of_a_box_are_run_submitted_and_recorded) {
    std::atomic<size_t> voxels{0};
    const auto count = [&](const lp_tile_3d &tile) {
        voxels +=
            (tile.x_end - tile.x_begin) * (tile.y_end - tile.y_begin) * (tile.z_end - tile.z_begin);
    };
    const lp_tiling_3d box{10, 10, 10, 4, 4, 4};
    lp::for_tiles_3d(pool, box, count);
    lp::submit_tiles_3d(pool, box, count).wait();
    const lp::plan twice(pool);
    lp::submit_tiles_3d(pool, box, count, lp::options().plan(twice));
    twice.submit();
    twice.submit().wait();
    EXPECT_EQ(voxels, 4000);
}

// ---- Futures ----

TEST(a_future_carries_a_move_only_value_to_its_dependants) {
    const auto first =
        lp::async(pool, [own = std::make_unique<int>(4)]() mutable { return std::move(own); });
    const lp::future<int> second = lp::async(
        pool, [first] { return *first.get() + 1; }, lp::options().after(first));
    EXPECT_EQ(second.get(), 5);
    EXPECT(*first.take() == 4 && !first.get());
}

TEST(a_future_rethrows_and_its_value_goes_with_the_last_handle) {
    const auto failed = lp::async(pool, []() -> int { throw oops{8}; });
    const auto skipped = lp::async(
        pool, [] { return 1; }, lp::options().after(std::vector{failed}));
    EXPECT_EQ(oops_from([&] { skipped.get(); }), 8);
    EXPECT_EQ(status_from([empty = lp::future<int>()] { empty.get(); }), LP_ERR_INVALID);

    const auto held = std::make_shared<int>();
    const auto copy = [&] { return std::shared_ptr<int>(held); };
    lp::async(pool, copy);
    EXPECT(lp::async(pool, copy).take() == held);
    pool.wait();
    EXPECT_EQ(held.use_count(), 1);
    const lp::plan recorded(pool);
    EXPECT_EQ(status_from([&] { lp::async(pool, copy, lp::options().plan(recorded)); }),
              LP_ERR_INVALID);
}

template <class Future, class = void> constexpr bool lends = false;
template <class Future>
constexpr bool lends<Future, std::void_t<decltype(std::declval<Future>().get())>> = true;
static_assert(lends<const lp::future<int> &> && !lends<lp::future<int>>,
              "a range-for over a temporary's get() would read a value that has gone");

TEST(a_future_that_has_given_its_handle_away_is_empty) {
    const lp::task gate = lp::submit_manual(pool, nullptr);
    auto late = lp::async(
        pool, [] { return 1; }, lp::options().after(gate));
    lp::task plain;
    std::swap<lp::task>(plain, late);
    EXPECT_EQ(status_from([&] { late.get(); }), LP_ERR_INVALID);
    gate.complete();
    plain.wait();
}

} // namespace

Suite *test_suite() {
    return registered_suite("C++ algorithms");
}
