// pool.hpp and io.hpp.
//
// TSan cannot see the C++ runtime count an exception's references. So a test that looks at an
// exception keeps its task or group until then, and the pool's other threads never free it.
#include <pool/io.hpp>
#include <pool/pool.hpp>

#include <filesystem> // these three before Check, which has a macro named `fail`
#include <fstream>
#include <future>

#include "cpp/suite.hpp"

#include <cerrno>
#include <cstring>
#include <string>
#include <thread>

namespace {

std::atomic<long> allocations;
thread_local bool out_of_memory;

template <int Number> constexpr auto throws = [](auto &&...) { throw oops{Number}; };
constexpr auto never_runs = [](auto &&...) { FAIL("it ran"); };
constexpr auto does_nothing = [](auto &&...) {};
constexpr auto length = [](size_t begin, size_t end) { return end - begin; };
constexpr auto add = [](auto a, auto b) { return a + b; };
constexpr lp_tiling image{100, 70, 16, 16};

// A borrowed pointer must not outlive its handle, or be released.
template <class Handle, class Pointer>
constexpr bool only_lends =
    std::is_convertible_v<const Handle &, Pointer> && !std::is_convertible_v<Handle, Pointer>;
static_assert(only_lends<lp::task, lp_task *> && only_lends<lp::group, lp_group *> &&
              only_lends<lp::scope, lp_group *> && only_lends<lp::pool, lp_pool *>);
constexpr auto releases = [](auto &handle) -> decltype(lp_release(handle)) {};
static_assert(std::is_invocable_v<decltype(releases), lp_task *&> &&
              !std::is_invocable_v<decltype(releases), lp::task &>);

// ---- File writes ----

struct folder {
    std::string path = (std::filesystem::temp_directory_path() / "libpool-cpp-XXXXXX").string();
    folder() {
        EXPECT(mkdtemp(path.data()));
    }
    ~folder() {
        std::error_code ignored;
        std::filesystem::remove_all(path, ignored);
    }
};

std::string text_of(const std::string &path) {
    std::string text;
    std::getline(std::ifstream(path), text);
    return text;
}

TEST(an_encoder_follows_its_parents_and_is_destroyed_before_the_wait_returns) {
    const folder out;
    const std::string path = out.path + "/new/file";
    const auto text = std::make_shared<std::string>();
    const lp::task latch = lp::submit_manual(pool, nullptr);
    const lp::task write = lp::write_encoded(
        pool, path.c_str(), [text](lp::output file) { file.append(text->data(), text->size()); },
        lp::options().after(latch), lp::write_flags::make_folders | lp::write_flags::durable);
    *text = "frame";
    latch.complete();
    write.wait();
    EXPECT(text_of(path) == "frame" && text.use_count() == 1);
}

TEST(an_encoder_streams_and_seeks) {
    const folder out;
    const std::string path = out.path + "/file", body(3 << 20, 'x');
    const auto encode = [&](lp::output file) {
        file.stream();
        file.append(body.data(), body.size());
        file.seek(1);
        file.append("ab", 2);
        EXPECT(file.tell() == 3 && file.size() == body.size());
    };
    lp::write_encoded(pool, path.c_str(), encode).wait();
    EXPECT(text_of(path) == "xab" + body.substr(3));
}

TEST(an_encoder_that_throws_leaves_the_file_alone) {
    const folder out;
    const std::string path = out.path + "/file";
    const lp::group frame;
    lp::write_copy(pool, path.c_str(), "old", 3);
    const lp::task write = lp::write_encoded(
        pool, path.c_str(),
        [](lp::output file) {
            file.append("new", 3);
            throw oops{4};
        },
        lp::options().group(frame));
    EXPECT_EQ(oops_from([&] { write.wait(); }), 4);
    EXPECT_EQ(oops_from([&] { frame.wait(); }), 4);
    EXPECT(text_of(path) == "old");
}

TEST(a_failed_or_refused_write_is_an_error) {
    const folder out;
    const std::string path = out.path + "/missing/file";
    const lp::task write = lp::write_copy(pool, path.c_str(), "x", 1);
    try {
        write.wait();
        FAIL("it succeeded");
    } catch (const lp::error &failure) {
        EXPECT(failure.status() == LP_ERR_IO && failure.code() == ENOENT);
        EXPECT(std::strstr(failure.what(), path.c_str()));
    }
    lp::write_flags flags = lp::write_flags::durable;
    flags |= lp::write_flags::make_folders;
    lp::write_copy(pool, path.c_str(), "x", 1, flags).wait();
    EXPECT(text_of(path) == "x");

    const auto held = std::make_shared<int>();
    const auto encode = [held](lp::output) {};
    EXPECT_EQ(status_from([&] { lp::write_encoded(pool, "", encode, flags); }), LP_ERR_INVALID);
    EXPECT_EQ(status_from([&] { lp::write_encoded(pool, "x", encode, lp::options().timed()); }),
              LP_ERR_INVALID);
    EXPECT_EQ(held.use_count(), 2);
}

TEST(a_write_without_a_working_directory_is_refused_with_its_errno) {
    std::filesystem::current_path(folder().path.c_str());
    try {
        lp::write_copy(pool, "file", "x", 1);
        FAIL("it was accepted");
    } catch (const lp::error &failure) {
        EXPECT(failure.status() == LP_ERR_IO && failure.code() == ENOENT);
    }
}

TEST(parents_may_come_in_ranges) {
    EXPECT(!lp::task() && lp::submit(pool, nullptr));
    std::vector<lp::task> parents(9);
    for (lp::task &parent : parents)
        parent = lp::submit(pool, does_nothing);
    const lp::task failing = lp::submit(pool, throws<5>);
    lp_task *borrowed[] = {nullptr, failing};
    const lp::options how = lp::options().after(parents, parents[0], borrowed);
    EXPECT_EQ(how.get().after_count, 12);
    const lp::task child = lp::submit(pool, never_runs, how);
    EXPECT_EQ(oops_from([&] { child.wait(); }), 5);
}

size_t area(const lp_tile &tile) {
    return (tile.x_end - tile.x_begin) * (tile.y_end - tile.y_begin);
}

// ---- Callbacks ----

int plain_calls;
void plain_function() {
    plain_calls++;
}

TEST(every_kind_of_callback_runs) {
    int sum = 0;
    struct alignas(128) wide {
        int number;
    };
    const auto lvalue = [&sum, text = std::string(40, 'x')] { sum += int(text.size()); };
    lp::submit(pool, lvalue).wait();
    lp::submit(pool, lvalue).wait();
    lp::submit(pool, [&sum, owned = std::make_unique<int>(1)] { sum += *owned; }).wait();
    lp::submit(pool, [&sum, own = 1]() mutable { sum += ++own; }).wait();
    lp::submit(pool, [&sum, value = wide{4}] {
        const volatile auto address = reinterpret_cast<uintptr_t>(&value);
        sum += address % 128 ? 0 : value.number;
    }).wait();
    EXPECT_EQ(sum, 87);
    lp::submit(pool, plain_function).wait();
    lp::join(pool, plain_function, [own = 0]() mutable { own++; });
    EXPECT_EQ(plain_calls, 2);
}

TEST(loops_cover_their_units) {
    std::atomic<size_t> units{0};
    const auto count = [&](size_t begin, size_t end) { units += end - begin; };
    const auto count_tile = [&](const lp_tile &tile) { units += area(tile); };
    lp::parallel_for(pool, 1000, count);
    lp::submit_for(pool, 1000, count, lp::options().grain(7)).wait();
    lp::for_tiles(pool, image, count_tile);
    lp::submit_tiles(pool, image, count_tile).wait();
    lp::submit_tiles(pool, image, [&, two = std::make_unique<size_t>(2)](lp_tile tile) {
        units += *two * area(tile);
    }).wait();
    EXPECT_EQ(units, 2 * 1000 + 4 * 7000);
}

TEST(captures_are_destroyed_before_the_wait_returns_however_the_task_ends) {
    const auto token = std::make_shared<int>();
    const lp::task failed = lp::submit(pool, [token] { throw oops{1}; });
    const lp::task skipped = lp::submit_for(
        pool, 9, [token](size_t, size_t) {}, lp::options().after(failed));
    EXPECT_EQ(oops_from([&] { skipped.wait(); }), 1);
    lp::submit(pool, [token] {}).wait();
    const std::string too_long(LP_MAX_NAME + 1, 'x');
    const auto refused = lp::options().name(too_long.c_str());
    EXPECT_EQ(status_from([&] {
                  lp::submit(
                      pool, [token] {}, refused);
              }),
              LP_ERR_LIMIT);
    EXPECT_EQ(token.use_count(), 1);
}

TEST(small_lambdas_and_blocking_calls_allocate_nothing) {
    const long before = allocations;
    const lp::task first = lp::submit(pool, [before] { EXPECT(before >= 0); });
    lp::submit_for(pool, 9, does_nothing, lp::options().after(first, first, first, first)).wait();
    lp::submit_tiles(pool, image, does_nothing).wait();
    lp::parallel_for(pool, 9, does_nothing);
    lp::for_tiles(pool, image, does_nothing);
    lp::join(pool, does_nothing, does_nothing);
    EXPECT_EQ(lp::reduce(pool, 5000, 0, length, add), 5000);
    EXPECT_EQ(allocations, before);
    lp::submit(pool, [text = std::string()] {}).wait();
    EXPECT_EQ(allocations, before + 1);
}

// ---- Handles and options ----

TEST(options_keep_any_number_of_parents_alive) {
    for (int parents = 0; parents < 10; parents++)
        for (int late = 0; late < parents; late++) {
            const lp::task gate = lp::submit_manual(pool, nullptr);
            lp::options wanted;
            for (int i = 0; i < parents; i++)
                wanted.after(i == late ? lp::submit(pool, nullptr, lp::options().after(gate))
                                       : lp::submit(pool, does_nothing));
            const lp::options copy = wanted;
            wanted = {};
            const lp::task child = lp::submit(pool, never_runs, copy);
            EXPECT(gate.complete(9));
            EXPECT_EQ(status_from([&] { child.wait(); }), 9);
        }
}

TEST(options_reach_the_c_struct) {
    const lp::group group;
    const auto wanted =
        lp::options().grain(3).concurrency(2).group(group).name("n").priority(LP_PRIORITY_HIGH);
    const lp_task_options got = wanted.get();
    EXPECT(got.grain == 3 && got.concurrency == 2 && got.group == group && *got.name == 'n');
    EXPECT(got.priority == LP_PRIORITY_HIGH && !got.timed);
    const lp::task timed = lp::submit(pool, does_nothing, lp::options().timed());
    timed.wait();
    EXPECT_OK(lp_task_times(timed, nullptr, nullptr));
}

TEST(a_pool_finishes_its_work_and_handles_outlive_it) {
    int runs = 0;
    lp::task last;
    last.wait();
    {
        lp::pool first(2);
        const lp::pool second(std::move(first));
        second.resize(3);
        EXPECT_EQ(lp_pool_threads(second), 3);
        for (int i = 0; i < 100; i++)
            last = lp::submit(
                second, [&] { runs++; }, lp::options().after(last));
    }
    EXPECT_EQ(runs, 100);
    lp::submit(
        pool, [&] { runs++; }, lp::options().after(last));
    pool.wait();
    EXPECT_EQ(runs, 101);
    EXPECT_EQ(status_from([] { const lp::pool huge(LP_MAX_THREADS + 1); }), LP_ERR_LIMIT);
}

TEST(manual_tasks_and_timed_waits) {
    using namespace std::chrono;
    std::thread outside;
    lp::submit_manual(pool, [&](lp::task self) {
        outside = std::thread([self = std::move(self)] { EXPECT(self.complete()); });
    }).wait();
    outside.join();

    const lp::task gate = lp::submit_manual(pool, nullptr);
    EXPECT(!gate.wait_for(microseconds(50)) && !gate.wait_for(hours::min()));
    gate.complete(LP_ERR_TIMEOUT);
    EXPECT_EQ(status_from([&] { (void)gate.wait_for(hours::max()); }), LP_ERR_TIMEOUT);
    EXPECT_EQ(status_from([&] { gate.complete(); }), LP_ERR_STATE);
    EXPECT(lp::submit(pool, does_nothing).wait_for(hours::max()));

    const lp::task cancelled = lp::submit_manual(pool, nullptr);
    cancelled.cancel();
    EXPECT(!cancelled.complete());
    EXPECT_EQ(status_from([&] { cancelled.wait(); }), LP_ERR_CANCELLED);
}

// ---- Exceptions ----

TEST(an_exception_reaches_every_waiter_dependant_and_group) {
    for (const lp::task &origin :
         {lp::submit(pool, throws<1>), lp::submit_for(pool, 99, throws<1>),
          lp::submit_tiles(pool, image, throws<1>), lp::submit_manual(pool, throws<1>)}) {
        const lp::group group;
        const lp::task child = lp::submit(pool, never_runs, lp::options().after(origin));
        lp::submit(pool, nullptr, lp::options().after(child).group(group));
        const auto later = lp::options().after(lp::task(), child);
        std::thread other([&] { EXPECT_EQ(oops_from([&] { origin.wait(); }), 1); });
        EXPECT_EQ(oops_from([&] { group.wait(); }), 1);
        EXPECT_EQ(oops_from([&] { child.wait(); }), 1);
        EXPECT_EQ(oops_from([&] { lp::parallel_for(pool, 9, never_runs, later); }), 1);
        EXPECT_EQ(oops_from([&] { (void)lp::reduce(pool, 9, 0, length, add, later); }), 1);
        other.join();
    }
}

TEST(blocking_calls_rethrow) {
    EXPECT_EQ(oops_from([&] { lp::parallel_for(pool, 999, throws<1>); }), 1);
    EXPECT_EQ(oops_from([&] { lp::for_tiles(pool, image, throws<2>); }), 2);
    EXPECT_EQ(oops_from([&] { lp::join(pool, does_nothing, throws<3>); }), 3);
    EXPECT_EQ(oops_from([&] { lp::join(pool, throws<4>, throws<3>); }), 4);
    EXPECT_EQ(status_from([&] { lp::for_tiles(pool, {9, 9, 0, 0}, never_runs); }), LP_ERR_INVALID);
    const lp::group group;
    const auto member = lp::options().group(group);
    EXPECT_EQ(oops_from([&] { lp::parallel_for(pool, 1, throws<5>, member); }), 5);
    EXPECT_EQ(oops_from([&] { group.wait(); }), 5);
}

TEST(a_task_that_catches_does_not_fail) {
    lp::submit(pool, [&] {
        EXPECT_EQ(oops_from([&] { lp::join(pool, throws<1>, throws<2>); }), 1);
        EXPECT_EQ(oops_from([&] { lp::parallel_for(pool, 9, throws<3>); }), 3);
        EXPECT(!lp_cancelled());
    }).wait();
}

TEST(c_code_sees_a_status_and_a_message) {
    const lp::task threw = lp::submit(pool, [] { throw std::runtime_error("no scene"); });
    const lp::task failed = lp::submit(pool, [] { throw lp::error(7, 2, "no file"); });
    const lp::task zero = lp::submit(pool, [] { throw lp::error(0); });
    lp_failure failure;
    EXPECT_EQ(lp_wait(threw), LP_ERR_EXCEPTION);
    EXPECT_OK(lp_task_failure(threw, &failure));
    EXPECT_TEXT(failure.message, "no scene");
    EXPECT_EQ(lp_wait(zero), LP_ERR_EXCEPTION);
    try {
        failed.wait();
        FAIL("it did not throw");
    } catch (const lp::error &error) {
        EXPECT(error.status() == 7 && error.code() == 2);
        EXPECT_TEXT(error.what(), "no file");
    }
}

TEST(the_data_of_another_layer_is_not_taken_for_an_exception) {
    lp_fn *fail = [](void *arg) {
        return lp_fail_carrying(LP_ERR_EXCEPTION, 0, nullptr, "int", arg, nullptr);
    };
    lp_task *handle;
    EXPECT_OK(lp_submit(pool, fail, &plain_calls, nullptr, &handle));
    EXPECT_EQ(status_from([&] { lp::task(handle).wait(); }), LP_ERR_EXCEPTION);
}

TEST(a_refused_wait_is_not_taken_for_an_earlier_failure) {
    const lp::group group;
    const auto member = lp::options().group(group);
    const lp::task failed = lp::submit(pool, throws<1>, member);
    EXPECT_EQ(lp_wait(failed), LP_ERR_EXCEPTION);
    const auto wait_inside = [&] {
        EXPECT_EQ(status_from([&] { group.wait(); }), LP_ERR_DEADLOCK);
    };
    lp::submit(pool, wait_inside, member).wait();
    group.cancel();
    EXPECT_EQ(status_from([&] { lp::parallel_for(pool, 9, never_runs, member); }),
              LP_ERR_CANCELLED);
}

TEST(without_memory_for_the_exception_the_task_still_fails) {
    const lp::task task = lp::submit(pool, [] {
        out_of_memory = true;
        throw oops{1};
    });
    EXPECT_EQ(lp_wait(task), LP_ERR_EXCEPTION);
    out_of_memory = false;
    EXPECT_EQ(status_from([&] { task.wait(); }), LP_ERR_EXCEPTION);
}

// ---- Reducing ----

TEST(reduce_keeps_the_order_of_values_that_cannot_be_relocated) {
    const auto letter = [](size_t begin, size_t) { return std::string(1, char('a' + begin)); };
    const auto pair = [](const std::string &a, const std::string &b) { return "(" + a + b + ")"; };
    const auto append = [](std::string &&a, std::string &&b) -> std::string && {
        return std::move(a += b);
    };
    EXPECT(lp::reduce(pool, 7, "", letter, pair) == "(((ab)(cd))((ef)g))");
    EXPECT(lp::reduce(pool, 20, "", letter, append) == "abcdefghijklmnopqrst");
    EXPECT(lp::reduce(pool, 0, "none", letter, pair) == "none");
}

TEST(reduce_destroys_every_value_also_after_an_exception) {
    using value = std::unique_ptr<std::shared_ptr<int>>;
    const auto token = std::make_shared<int>();
    for (int bad = 0; bad < 27; bad++) {
        std::atomic<int> calls{0};
        const auto make = [&](auto &&...) {
            if (calls++ == bad)
                throw oops{1};
            return std::make_unique<value::element_type>(token);
        };
        EXPECT_EQ(oops_from([&] { (void)lp::reduce(pool, 13, nullptr, make, make); }), bad < 25);
        EXPECT_EQ(token.use_count(), 1);
    }
}

// ---- Scopes, blocking and related waits ----

TEST(a_scope_gives_its_pool_to_nested_calls) {
    const lp::scope job(pool);
    std::atomic<int> calls_in_pool{0};
    const auto note = [&](auto &&...) { calls_in_pool += lp::current_pool() == pool; };
    lp::submit(
        nullptr,
        [&] {
            note();
            lp::parallel_for(nullptr, 4, note, lp::options().grain(1));
            lp::join(nullptr, note, note);
            lp::submit(nullptr, note); // only the scope waits for this one
        },
        lp::options().group(job));
    job.wait();
    EXPECT_EQ(calls_in_pool.load(), 8);
    EXPECT(lp::current_pool() == nullptr);
}

TEST(cancelling_a_scope_stops_nested_calls_but_not_an_independent_scope) {
    const lp::scope job(pool, LP_PRIORITY_BACKGROUND);
    bool independent_ran = false;
    const auto member = [&] {
        const lp::scope inner, apart(lp_scope_options{pool, LP_PRIORITY_NORMAL, 1});
        job.cancel();
        EXPECT_EQ(status_from([] { lp::parallel_for(nullptr, 9, never_runs); }), LP_ERR_CANCELLED);
        EXPECT_EQ(status_from([] { lp::join(nullptr, never_runs, never_runs); }), LP_ERR_CANCELLED);
        lp::submit(nullptr, never_runs, lp::options().group(inner));
        EXPECT_EQ(status_from([&] { inner.wait(); }), LP_ERR_CANCELLED);
        lp::submit(
            nullptr, [&] { independent_ran = true; }, lp::options().group(apart));
        apart.wait();
    };
    lp::submit(nullptr, member, lp::options().group(job));
    EXPECT_EQ(status_from([&] { job.wait(); }), LP_ERR_CANCELLED);
    EXPECT(independent_ran);
}

TEST(a_scope_rethrows_the_exception_of_a_nested_task) {
    const lp::scope job(pool);
    lp::submit(
        nullptr, [] { lp::submit(nullptr, throws<3>); }, lp::options().group(job));
    EXPECT_EQ(oops_from([&] { job.wait_related(); }), 3);
    EXPECT_EQ(status_from([&] { const lp::scope bad(pool, lp_priority(3)); }), LP_ERR_INVALID);
}

TEST(destroying_null_in_a_scope_destroys_the_default_pool) {
    const lp::scope job(pool);
    const int usual = lp_pool_threads(nullptr);
    EXPECT_EQ(lp_pool_resize(nullptr, unsigned(usual) + 1), 0);
    lp::submit(
        nullptr, [] { EXPECT_EQ(lp_pool_destroy(nullptr), 0); }, lp::options().group(job));
    job.wait();
    EXPECT_EQ(lp_pool_threads(nullptr), usual);
}

TEST(a_write_that_names_a_scope_gets_its_pool) {
    const folder out;
    const lp::scope job(pool);
    lp_pool *encoded_in = nullptr;
    const auto encode = [&](lp::output) { encoded_in = lp::current_pool(); };
    lp::write_encoded(nullptr, (out.path + "/file").c_str(), encode, lp::options().group(job));
    job.wait();
    EXPECT(encoded_in == pool);
}

TEST(the_default_slots_leave_room_for_the_spares_that_are_asked_for) {
    lp_pool_options settings = shape(1);
    settings.spares = LP_MAX_SPARES;
    const lp::pool roomy(settings);
    EXPECT(lp_pool_slots(roomy) - lp_pool_threads(roomy) >= LP_MAX_SPARES);
    EXPECT(lp_pool_slots(pool) < lp_pool_slots(roomy));
}

TEST(background_work_starts_after_other_work) {
    (void)pool;
    const lp::pool serial(shape(0));
    const lp::scope job(serial, LP_PRIORITY_BACKGROUND);
    std::string order;
    lp::submit(
        nullptr, [&] { order += 'b'; }, lp::options().group(job));
    lp::submit(
        serial, [&] { order += 'b'; }, lp::options().priority(LP_PRIORITY_BACKGROUND));
    lp::submit(serial, [&] { order += 'n'; });
    serial.wait();
    EXPECT(order == "nbb");
}

TEST(related_waits_run_nothing_else) {
    (void)pool;
    const lp::pool serial(shape(0));
    const lp::group frame;
    bool other_ran = false;
    lp::submit(serial, [&] { other_ran = true; });
    const lp::task alone = lp::submit(serial, throws<1>);
    lp::submit(serial, throws<2>, lp::options().group(frame));
    EXPECT_EQ(oops_from([&] { alone.wait_related(); }), 1);
    EXPECT_EQ(oops_from([&] { frame.wait_related(); }), 2);
    EXPECT(!other_ran);
    serial.wait();
}

TEST(order_only_parents_come_first_in_the_c_struct) {
    std::array<lp::task, 6> tasks;
    for (lp::task &task : tasks)
        task = lp::submit(pool, nullptr);
    const auto holds = [&](const lp::options &how, size_t ordering, std::vector<size_t> indices) {
        const lp_task_options used = how.get();
        return used.order_only == ordering &&
               std::equal(indices.begin(), indices.end(), used.after, used.after + used.after_count,
                          [&](size_t index, lp_task *parent) { return tasks[index] == parent; });
    };
    lp::options how;
    EXPECT(holds(how.after(tasks[0], tasks[1]).order_only(tasks[2]), 1, {2, 0, 1}));
    const std::vector<lp::task> two{tasks[3], tasks[4]};
    EXPECT(holds(how.order_only(two).after(tasks[5]), 3, {2, 3, 4, 0, 1, 5}));
}

TEST(an_order_only_parent_passes_no_exception_on) {
    const lp::task earlier = lp::submit(pool, throws<1>), input = lp::submit(pool, throws<2>);
    lp::options how;
    how.order_only(earlier);
    bool followed = false;
    lp::submit(
        pool, [&] { followed = lp_task_state(earlier) == LP_STATE_FINISHED; }, how)
        .wait();
    EXPECT(followed);
    EXPECT_EQ(status_from([&] { lp::write_copy(pool, "/dev/null", "", 0, how); }), LP_ERR_INVALID);
    EXPECT_EQ(oops_from([&] { lp::parallel_for(pool, 1, never_runs, how.after(input)); }), 2);
    EXPECT_EQ(oops_from([&] { earlier.wait(); }), 1);
}

TEST(a_blocking_region_lends_the_place_of_the_only_worker) {
    (void)pool;
    const lp::pool two(2);
    std::promise<void> done;
    const std::future<void> result = done.get_future();
    const lp::task blocked = lp::submit(two, [&] {
        lp::submit(two, [&] { done.set_value(); });
        const lp::blocking_region region;
        result.wait();
    });
    EXPECT(blocked.wait_for(std::chrono::hours(1))); // this wait runs no task
    two.wait();
}

TEST(a_blocking_region_ends_when_an_exception_leaves_it) {
    const auto throws_in_region = [] {
        const lp::blocking_region region;
        EXPECT_EQ(lp_blocking_end(), 0);
        EXPECT_EQ(lp_blocking_begin(), 0);
        throw oops{1};
    };
    EXPECT_EQ(oops_from(throws_in_region), 1);
    const auto in_task = [&] {
        EXPECT_EQ(oops_from(throws_in_region), 1);
        EXPECT_EQ(lp_blocking_end(), LP_ERR_STATE);
    };
    lp::submit(pool, in_task).wait();
}

// ---- Plans ----

TEST(a_recorded_encoder_saves_each_run_under_its_own_name) {
    struct shot {
        char path[256];
    };
    const folder out;
    const auto text = std::make_shared<std::string>("frame");
    {
        const lp::plan_with<shot> save(pool);
        lp::write_encoded(
            pool, save.values()->path, [text](lp::output file) { file.append(text->data(), 5); },
            lp::options().plan(save));
        for (const char *name : {"/a", "/b"}) {
            shot next{};
            (out.path + name).copy(next.path, sizeof next.path - 1);
            save.submit(next).wait();
            EXPECT(text_of(next.path) == "frame");
        }
    }
    EXPECT_EQ(text.use_count(), 1);
}

struct pass {
    int number;
};

TEST(callbacks_last_as_long_as_the_runs_and_see_their_values) {
    const auto sum = std::make_shared<std::atomic<size_t>>(0);
    std::vector<int> seen;
    lp::task last;
    {
        const lp::plan_with<pass> frame(pool);
        const pass *now = frame.values();
        const lp::task loop = lp::submit_for(
            pool, 10, [sum](size_t begin, size_t end) { *sum += end - begin; },
            lp::options().plan(frame));
        lp::submit(
            pool, [&seen, now, calls = 0]() mutable { seen.push_back(now->number + ++calls); },
            lp::options().plan(frame).after(loop));
        const lp::task latch = lp::submit_manual(pool, nullptr);
        frame.submit({10}, lp::options().after(latch));
        frame.submit(pass{20});
        last = frame.submit();
        latch.complete();
    }
    last.wait();
    EXPECT(seen == std::vector<int>({11, 22, 23}));
    EXPECT_EQ(*sum, 30);
    EXPECT_EQ(sum.use_count(), 1);
}

TEST(a_steps_exception_is_thrown_by_that_run_alone) {
    const lp::plan plan(pool);
    int runs = 0;
    const auto throw_once = [&] {
        if (++runs == 1)
            throw oops{5};
    };
    const lp::task step = lp::submit(pool, throw_once, lp::options().plan(plan));
    EXPECT_EQ(oops_from([&] { plan.submit().wait(); }), 5);
    plan.submit().wait();
    EXPECT_EQ(status_from([&] { step.wait(); }), LP_ERR_STATE);
    EXPECT_EQ(status_from([&] { lp::submit(pool, throw_once, lp::options().plan(plan)); }),
              LP_ERR_STATE);
    EXPECT_EQ(runs, 2);
}

} // namespace

// The linker sends this file's operator new, and its nothrow form, through these.
extern "C" void *__real__Znwm(size_t size);

extern "C" void *__wrap__Znwm(size_t size) {
    allocations.fetch_add(1, std::memory_order_relaxed);
    return __real__Znwm(size);
}

extern "C" void *__wrap__ZnwmRKSt9nothrow_t(size_t size, const std::nothrow_t &) {
    return out_of_memory ? nullptr : __real__Znwm(size);
}

Suite *test_suite() {
    return registered_suite("pool.hpp");
}
