// The C++ headers with -fno-exceptions and -fno-rtti.
#include <pool/algorithm.hpp>
#include <pool/future.hpp>
#include <pool/io.hpp>
#include <pool/local.hpp>

#include <csignal>
#include <string>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cpp/suite.hpp"

#if defined(__cpp_exceptions) || defined(__cpp_rtti)
#error "this suite needs -fno-exceptions and -fno-rtti"
#endif

namespace {

constexpr auto fails = [](auto &&...) { lp_fail(7, 0, "on purpose"); };
constexpr auto never_runs = [](auto &&...) { FAIL("it ran"); };
constexpr auto length = [](size_t begin, size_t end) { return end - begin; };
constexpr auto add = [](auto a, auto b) { return a + b; };
constexpr lp_tiling image{100, 70, 16, 16};

TEST(calls_that_succeed_give_0) {
    std::atomic<size_t> sum{0};
    const auto count = [&](size_t begin, size_t end) { sum += end - begin; };
    const lp::task first =
        lp::submit(pool, [&, one = std::make_unique<size_t>(1)] { sum += *one; });
    EXPECT_OK(lp::submit_for(pool, 10, count, lp::options().after(first)).wait());
    EXPECT_OK(lp::parallel_for(pool, 100, count));
    EXPECT_OK(lp::for_tiles(pool, image, [&](const lp_tile &) { sum += 1000; }));
    EXPECT_OK(lp::join(
        pool, [&] { sum += 2; }, [&] { sum += 3; }));
    EXPECT_EQ(sum, 35116);
    const lp::result<size_t> total = lp::reduce(pool, 5000, 0, length, add);
    EXPECT(total.status == 0 && total.value == 5000U);
    EXPECT(lp::reduce(pool, 0, 9, length, add).value == 9U);
    EXPECT_OK(pool.wait());
}

TEST(a_failure_reaches_every_wait_as_a_status) {
    const lp::group job;
    const lp::task failed = lp::submit(pool, fails, lp::options().group(job));
    EXPECT_EQ(lp::submit(pool, never_runs, lp::options().after(failed)).wait_related(), 7);
    EXPECT(failed.wait_for(std::chrono::hours(1)));
    EXPECT_EQ(failed.wait(), 7);
    EXPECT_EQ(job.wait(), 7);
    EXPECT_EQ(lp::parallel_for(pool, 100, fails), 7);
    const auto failed_sum = lp::reduce(
        pool, 100, "", [](size_t, size_t) { return fails(), std::string(99, 'x'); }, add);
    EXPECT(failed_sum.status == 7 && !failed_sum.value);
}

TEST(a_cancel_is_a_status) {
    const lp::scope pass(pool);
    const auto body = [&] {
        EXPECT_OK(pass.cancel());
        EXPECT_EQ(lp::parallel_for(nullptr, 10, never_runs), LP_ERR_CANCELLED);
        EXPECT_EQ(lp::join(nullptr, never_runs, never_runs), LP_ERR_CANCELLED);
        EXPECT_EQ(lp::reduce(nullptr, 10, 0, length, add).status, LP_ERR_CANCELLED);
    };
    EXPECT_EQ(lp::submit(nullptr, body, lp::options().group(pass)).wait(), LP_ERR_CANCELLED);
}

TEST(a_refused_submission_is_a_failed_task_of_its_group) {
    const lp::group job;
    const auto held = std::make_shared<int>();
    const lp::task refused = lp::submit_tiles(
        pool, {1, 1, 0, 0}, [held](const lp_tile &) { FAIL("it ran"); }, lp::options().group(job));
    EXPECT_EQ(held.use_count(), 1);
    EXPECT_EQ(lp::submit(pool, never_runs, lp::options().after(refused)).wait(), LP_ERR_INVALID);
    EXPECT_EQ(job.wait(), LP_ERR_INVALID);
    EXPECT_EQ(lp::write_copy(pool, "unwritten", "x", 1, lp::options().timed()).wait(),
              LP_ERR_INVALID);
    EXPECT_EQ(pool.resize(LP_MAX_THREADS + 1), LP_ERR_LIMIT);
    EXPECT(!refused.complete());
}

TEST(writes_report_their_status) {
    char path[] = "/tmp/libpool-cpp-XXXXXX", text[4] = "";
    EXPECT_OK(close(mkstemp(path)));
    const auto encode = [](lp::output to) { EXPECT_OK(to.append("abc", 3)); };
    EXPECT_OK(lp::write_encoded(pool, path, encode).wait());
    EXPECT_EQ(lp::write_encoded(pool, path, fails).wait(), 7);
    EXPECT_EQ(lp::write_copy(pool, (std::string(path) + "/below").c_str(), "x", 1).wait(),
              LP_ERR_IO);
    FILE *file = fopen(path, "r");
    EXPECT(file && fgets(text, sizeof text, file) && fclose(file) == 0 && unlink(path) == 0);
    EXPECT_TEXT(text, "abc");
}

TEST(algorithms_futures_and_local_values_report_their_status) {
    std::array<int, 3> keys{3, 1, 2};
    const auto gives_up = [](auto &&...) { return fails(), false; };
    EXPECT_EQ(lp::partition(pool, keys.begin(), keys.end(), gives_up).status, 7);
    EXPECT_OK(lp::stable_sort(pool, keys.begin(), keys.end()));
    EXPECT_OK(lp::inclusive_scan(pool, keys.begin(), keys.end(), keys.begin()));
    EXPECT(keys[0] == 1 && keys[2] == 6);
    EXPECT_EQ(lp::scan(pool, 9, 0, length, add, fails).status, 7);
    lp::local<int> sums;
    EXPECT_OK(lp::for_each(pool, keys.begin(), keys.begin() + 1, [&](int key) { *sums += key; }));
    const auto first = lp::async(pool, [&] { return *sums.begin(); });
    EXPECT_EQ(first.get(), 1);
    EXPECT_EQ(lp::async(pool, gives_up).take().status, 7);
}

TEST(a_refused_constructor_says_why_and_aborts) {
    int ends[2], status;
    EXPECT_OK(pool.wait());
    EXPECT_OK(pipe(ends));
    if (fork() == 0) {
        const rlimit no_core{0, 0};
        setrlimit(RLIMIT_CORE, &no_core);
        dup2(ends[1], STDERR_FILENO);
        const lp::pool too_large(LP_MAX_THREADS + 1);
        _exit(0);
    }
    char said[200] = "";
    EXPECT(close(ends[1]) == 0 && read(ends[0], said, sizeof said - 1) > 0 && wait(&status) > 0);
    EXPECT(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    EXPECT(strstr(said, lp_strerror(LP_ERR_LIMIT)));
}

} // namespace

Suite *test_suite() {
    return registered_suite("C++ without exceptions");
}
