// local.hpp, future.hpp and algorithm.hpp. The C suites test what they share with the C calls.
#include <pool/local.hpp>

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

} // namespace

Suite *test_suite() {
    return registered_suite("C++ algorithms");
}
