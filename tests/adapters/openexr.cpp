// openexr.hpp against the real OpenEXR. No pool here has spares, so none can hide a hang.
#include <pool/openexr.hpp>

#include <ImfRgbaFile.h>
#include <ImfThreading.h>
#include <ImfTiledRgbaFile.h>
#include <OpenEXRConfig.h>

#include <fstream> // before Check, which has a macro named `fail`
#include <mutex>
#include <string>

#include "support/suite.h"

extern "C" {
#include "support/expect.h"
#include "support/scratch.h"
}

namespace {

constexpr int width = 96, height = 160, tile = 32; // ten jobs for the lines, fifteen for the tiles
constexpr size_t frames = 64;
constexpr unsigned thread_counts[] = {0, 1, 2, 8}; // 0 is a pool without workers

using image = std::vector<Imf::Rgba>;

lp::pool start(int index) {
    lp_pool_options options{};
    options.threads = thread_counts[index];
    options.no_workers = options.threads == 0;
    options.spares = LP_NO_SPARES;
    lp::exr_use_pool();
    return lp::pool(options);
}

image picture(size_t number) {
    image pixels;
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++)
            pixels.emplace_back(float(x), float(y), float(x * y % 251), float(number));
    return pixels;
}

bool same(const image &a, const image &b) {
    return a.size() == b.size() && memcmp(a.data(), b.data(), a.size() * sizeof a[0]) == 0;
}

std::string path_of(size_t number) {
    return std::to_string(number) + ".exr";
}

std::string bytes_of(const std::string &path) {
    std::ifstream file(path, std::ios::binary);
    EXPECT(file);
    return {std::istreambuf_iterator<char>(file), {}};
}

// `to` is a path or a stream.
template <class Target> void write_picture(Target &&to, size_t number) {
    const image pixels = picture(number);
    Imf::RgbaOutputFile file(to, Imf::Header(width, height));
    file.setFrameBuffer(pixels.data(), 1, width);
    file.writePixels(height);
}

lp::task save(lp_pool *pool, size_t number, const lp::options &how = {}) {
    const auto encode = [number](lp::output to) {
        lp::exr_ostream stream(to);
        write_picture(stream, number);
    };
    return lp::write_encoded(pool, path_of(number).c_str(), encode, how);
}

void expect_picture(size_t number) {
    image pixels(width * height);
    Imf::RgbaInputFile file(path_of(number).c_str());
    file.setFrameBuffer(pixels.data(), 1, width);
    file.readPixels(0, height - 1);
    EXPECT(same(pixels, picture(number)));
}

template <class F> void for_each_frame(lp_pool *pool, const F &run) {
    const auto each = [&](size_t number, size_t) { run(number); };
    lp::parallel_for(pool, frames, each, lp::options().grain(1));
}

START_TEST(frames_are_saved_together) {
    const lp::pool pool = start(_i);
    const lp::group saves;
    for (size_t number = 0; number < frames; number++)
        save(pool, number, lp::options().group(saves));
    saves.wait();
    for_each_frame(pool, expect_picture);
}
END_TEST

START_TEST(frames_are_saved_inside_a_loop) {
    const lp::pool pool = start(_i);
    for_each_frame(pool, [&](size_t number) {
        if (number % 2)
            save(pool, number).wait();
        else
            write_picture(path_of(number).c_str(), number);
        expect_picture(number);
    });
}
END_TEST

// A budget of one byte makes the output stream to its file, so the seek goes back into that.
START_TEST(the_stream_gives_the_bytes_of_a_plain_file) {
    write_picture("plain.exr", 7);
    const lp::pool pool = start(_i);
    for (const size_t budget : {0, 1}) {
        lp_io_options options{};
        options.budget = budget;
        EXPECT_OK(lp_io_configure(&options));
        save(pool, 7).wait();
        EXPECT(bytes_of(path_of(7)) == bytes_of("plain.exr"));
        EXPECT_OK(remove(path_of(7).c_str()));
    }
}
END_TEST

// As a texture cache does it: one open file, whose lock other tiles block on.
START_TEST(one_texture_is_read_under_a_lock_inside_a_loop) {
    const lp::pool pool = start(_i);
    const image wanted = picture(3);
    {
        Imf::TiledRgbaOutputFile file("tiles.exr", width, height, tile, tile, Imf::ONE_LEVEL);
        file.setFrameBuffer(wanted.data(), 1, width);
        file.writeTiles(0, width / tile - 1, 0, height / tile - 1);
    }
    Imf::TiledRgbaInputFile texture("tiles.exr");
    std::mutex lock;
    for_each_frame(pool, [&](size_t) {
        image pixels(width * height);
        const std::lock_guard<std::mutex> held(lock);
        texture.setFrameBuffer(pixels.data(), 1, width);
        texture.readTiles(0, width / tile - 1, 0, height / tile - 1);
        EXPECT(same(pixels, wanted));
    });
}
END_TEST

// Each round's cancel comes from another unit, so it meets OpenEXR's calls at a different point.
START_TEST(a_cancelled_scope_loses_no_job) {
    const lp::pool pool = start(_i);
    for (size_t canceller = 0; canceller < 8; canceller++) {
        const lp::scope scope(pool);
        const auto unit = [&](size_t number, size_t) {
            write_picture(path_of(number).c_str(), number);
            if (number == canceller)
                scope.cancel();
            expect_picture(number);
        };
        lp::submit_for(nullptr, 8, unit, lp::options().grain(1).group(scope));
        EXPECT_EQ(lp_group_wait(scope), LP_ERR_CANCELLED);
    }
}
END_TEST

START_TEST(an_error_of_openexr_fails_the_write_and_keeps_the_old_file) {
    const lp::pool pool = start(_i);
    save(pool, 1).wait();
    const auto without_pixels = [](lp::output to) {
        lp::exr_ostream stream(to, "frame one");
        Imf::RgbaOutputFile(stream, Imf::Header(width, height)).writePixels(height);
    };
    const lp::task write = lp::write_encoded(pool, path_of(1).c_str(), without_pixels);
    lp_failure failure;
    EXPECT_EQ(lp_wait(write), LP_ERR_EXCEPTION);
    EXPECT_OK(lp_task_failure(write, &failure));
    EXPECT(strstr(failure.message, "frame one"));
    expect_picture(1);
}
END_TEST

struct probe final : IlmThread::Task {
    probe(IlmThread::TaskGroup *group, std::atomic<lp_pool *> &to) : Task(group), helper(to) {}

    void execute() override {
        if (std::this_thread::get_id() != caller)
            helper = lp_current_pool();
    }

    std::atomic<lp_pool *> &helper;
    const std::thread::id caller = std::this_thread::get_id();
};

// Adds jobs until another thread has run one, and returns that thread's pool.
lp_pool *pool_that_helps() {
    std::atomic<lp_pool *> helper{nullptr};
    IlmThread::TaskGroup jobs;
    while (!helper)
        IlmThread::ThreadPool::addGlobalTask(new probe(&jobs, helper));
    return helper;
}

START_TEST(free_threads_of_the_right_pool_take_jobs) {
    const lp::pool callers(3), given(5);
    lp::exr_use_pool();
    lp::parallel_for(callers, 1, [&](size_t, size_t) {
        EXPECT_EQ(Imf::globalThreadCount(), 3);
        EXPECT(pool_that_helps() == callers);
    });
    lp::exr_use_pool(given);
    Imf::setGlobalThreadCount(2);
    EXPECT_EQ(Imf::globalThreadCount(), 5);
    EXPECT(pool_that_helps() == given);
}
END_TEST

} // namespace

Suite *test_suite() {
    Suite *suite = suite_create(OPENEXR_PACKAGE_STRING);
    TCase *tests = tcase_create("openexr");
    tcase_add_checked_fixture(tests, enter_scratch_folder, remove_scratch_folder);
    for (const TTest *test :
         {frames_are_saved_together, frames_are_saved_inside_a_loop,
          the_stream_gives_the_bytes_of_a_plain_file,
          one_texture_is_read_under_a_lock_inside_a_loop, a_cancelled_scope_loses_no_job,
          an_error_of_openexr_fails_the_write_and_keeps_the_old_file})
        tcase_add_loop_test(tests, test, 0, int(std::size(thread_counts)));
    tcase_add_test(tests, free_threads_of_the_right_pool_take_jobs);
    suite_add_tcase(suite, tests);
    return suite;
}
