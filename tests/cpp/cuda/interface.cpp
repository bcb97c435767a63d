// cuda.hpp, on the simulated driver.
#include <cuda.h>

#include "cpp/cuda/rig.hpp"

namespace {

namespace gpu = lp::cuda;
using device_words = gpu::device_memory<uint32_t>;
using pinned_words = gpu::pinned_memory<uint32_t>;

template <class... Tasks> lp::options after(const Tasks &...parents) {
    return lp::options().after(parents...);
}

thread_local bool out_of_memory; // for the next operator new

struct rig {
    explicit rig(lp_pool *pool) : gpus(pool) {}

    simulator driver;
    gpu::manager gpus;
    gpu::module code{gpus, kernels_ptx, kernels_ptx_size, "tests"};
    gpu::kernel<iota_type> iota = code.kernel<iota_type>("iota");
    gpu::kernel<affine_type> affine = code.kernel<affine_type>("affine");
    gpu::shape all = gpu::cover(words);
};

template <class F> void expect_error(int status, int code, const char *part, const F &action) {
    try {
        action();
    } catch (const lp::error &failure) {
        if (failure.status() != status || failure.code() != code || !strstr(failure.what(), part))
            FAIL("%d, %d: %s", failure.status(), failure.code(), failure.what());
        return;
    }
    FAIL("nothing was thrown, instead of \"%s\"", part);
}

// What a parameter takes.
template <class Param, class Given>
constexpr bool takes = std::is_convertible_v<Given, lp::detail::gpu_argument<Param>>;
static_assert(takes<const uint32_t *, device_words &> && takes<void *, device_words &> &&
              takes<const uint32_t *, uint32_t *&> && takes<float *, std::nullptr_t> &&
              takes<const uint32_t *, gpu::buffer<const uint32_t> &> && takes<float, int>);
static_assert(!takes<float *, device_words &> && !takes<uint32_t *, pinned_words &> &&
              !takes<uint32_t *, gpu::device_span<const uint32_t>> &&
              !takes<uint32_t *, gpu::use<const uint32_t>> && !takes<size_t, device_words &>);

TEST(data_passes_through_every_kind_of_task) {
    const rig r(pool);
    EXPECT(r.gpus.devices() == 2 && strstr(r.gpus.info(1).name, "Simulated"));
    const device_words first(r.gpus, 0, words), second(r.gpus, 1, words);
    const pinned_words in(r.gpus, 0, words);
    std::vector<uint32_t> out(words);
    lp::task last = lp::submit(pool, [&] { std::iota(in.begin(), in.end(), 5); });
    last = gpu::upload(first, in, after(last));
    last = r.affine.launch(0, r.all, first, first.data(), words, 3, 1, after(last).timed());
    const lp::task timed = last;
    last = gpu::copy(second, first, after(last));
    last = gpu::fill(second.part(0, 2), 7, after(last));
    last = gpu::clear(second.part(words - 1), after(gpu::submit(r.gpus, 1, nullptr, after(last))));
    gpu::download(out, second, after(last)).wait();
    EXPECT(out[0] == 7 && out[1] == 7 && out.back() == 0);
    EXPECT(is_series(gpu::host_span<uint32_t>(out.data() + 2, words - 3), 22, 3));
    EXPECT_GE(gpu::task_time(timed).count(), 0);

    const auto table = r.code.global<uint32_t>(1, "table");
    const uint32_t four[] = {1, 2, 3, 4};
    last = r.code.kernel<void(uint32_t *)>("read_table")
               .launch(1, {1, 4}, second, after(gpu::upload(table, four)));
    gpu::download(in.part(0, 4), second.part(0, 4), after(last)).wait();
    EXPECT(is_series(in.part(0, 4), 1, 1));
}

TEST(rows_are_counted_in_elements) {
    const rig r(pool);
    const device_words picture(r.gpus, 0, 12), tile(r.gpus, 1, 4);
    std::array<uint32_t, 4> corner{1, 2, 3, 4};
    std::array<uint32_t, 6> out{};
    lp::task last = gpu::upload_2d(picture.part(6), corner, {2, 2, 4}, after(gpu::clear(picture)));
    last = gpu::copy_2d(tile, picture.part(5), {2, 2, 0, 4}, after(last));
    gpu::download_2d(out, tile, {2, 2, 4}, after(last)).wait();
    EXPECT((out == std::array<uint32_t, 6>{0, 1, 0, 0, 0, 3}));
    expect_error(LP_ERR_INVALID, 0, "rows leave", [&] {
        gpu::upload_2d(picture.part(7), corner, {2, 2, 4});
    });
}

TEST(buffers_follow_kernels_and_callbacks) {
    const rig r(pool);
    lp_cuda_buffer_options ordered{};
    ordered.ordered = 1;
    const std::vector<uint32_t> twos(words, 2);
    const gpu::buffer scene(r.gpus, twos, ordered);
    const gpu::buffer frame(r.gpus, pinned_words(r.gpus, 0, words), ordered);
    const gpu::buffer<uint32_t> scratch(r.gpus, words, ordered);
    r.affine.launch(gpu::any, r.all, scratch.write(), scene, words, 10, 0);
    r.affine.launch(1, r.all, frame, scratch, words, 1, 1);
    const auto mark = [&](int device, lp_cuda_stream stream) {
        EXPECT_OK(
            cuMemsetD32Async(reinterpret_cast<CUdeviceptr>(frame.address(device)), 9, 1, stream));
    };
    gpu::submit(r.gpus, 0, mark, {}, gpu::needs().uses(frame.read_write()));
    uint32_t sum = 0;
    const auto add = [&, owned = std::make_shared<int>()] {
        sum = std::accumulate(frame.host(), frame.host() + frame.size(), 0U);
    };
    gpu::submit_host(r.gpus, add, {}, gpu::needs().uses(frame.read())).wait();
    EXPECT_EQ(sum, 9 + 21 * (words - 1));
    r.iota.launch(0, r.all, frame.write(), words, 4);
    gpu::submit_host(r.gpus, nullptr, {}, gpu::needs().uses(frame.read())).wait();
    EXPECT_EQ(frame.host()[1], 5);
}

TEST(an_ordered_buffer_is_recovered_after_its_writer_has_thrown) {
    const rig r(pool);
    std::vector<uint32_t> pixels(words);
    lp_cuda_buffer_options settings{};
    settings.ordered = 1;
    const gpu::buffer film(r.gpus, pixels, settings);
    r.iota.launch(0, r.all, film, words, 4);
    const lp::task spoilt = gpu::submit(
        r.gpus, 0, [](int, lp_cuda_stream) { throw std::runtime_error("no light"); }, {},
        gpu::needs().uses(film.read_write()));
    gpu::submit_host(r.gpus, nullptr, {}, gpu::needs().uses(film.recover())).wait();
    EXPECT(lp_wait(spoilt) != 0);
    EXPECT_EQ(pixels[1], 5);
}

TEST(memory_lasts_for_its_tasks_and_then_goes_back) {
    const rig r(pool);
    std::vector<uint32_t> out(words);
    r.code.load(0);
    cudasim_hold(0);
    lp::task last;
    const uint32_t *address;
    {
        const device_words brief(r.gpus, 0, words);
        address = brief.data();
        last = gpu::download(out, brief, after(r.iota.launch(0, r.all, brief.part(0), words, 1)));
        const pinned_words read(r.gpus, 0, 1);
        read.keep_for(last);
    }
    device_words other(r.gpus, 0, words);
    EXPECT(other.data() != address);
    gpu::clear(other);
    other = {};
    cudasim_release(0);
    last.wait();
    EXPECT(is_series(out, 1, 1));
    pool.wait();
    r.gpus.trim(0);
    EXPECT_EQ(cudasim_get_stats(0).device_bytes, 0);
}

TEST(memory_that_ends_in_a_scope_leaves_nothing_in_it) {
    const rig r(pool);
    const lp::task gate = lp::submit_manual(pool, nullptr);
    const lp::scope other_work(pool);
    device_words data(r.gpus, 0, words);
    const lp::task user = gpu::clear(data, after(gate));
    lp::submit(
        pool, [&] { data = {}; }, lp::options().group(other_work))
        .wait();
    gate.complete(5);
    other_work.wait();
    EXPECT_EQ(status_from([&] { user.wait(); }), 5);
    pool.wait();
    r.gpus.trim(0);
    EXPECT_EQ(cudasim_get_stats(0).device_bytes, 0);
}

TEST(memory_lasts_even_if_its_task_cannot_be_noted) {
    const rig r(pool);
    const lp::task gate = lp::submit_manual(pool, nullptr);
    const uint32_t *address;
    lp::task user;
    {
        const device_words brief(r.gpus, 0, words);
        address = brief.data();
        out_of_memory = true;
        user = gpu::clear(brief, after(gate));
        EXPECT(!std::exchange(out_of_memory, false));
    }
    EXPECT(device_words(r.gpus, 0, words).data() != address);
    gate.complete();
    user.wait();
}

TEST(a_manager_or_plan_without_a_pool_takes_that_of_each_submission) {
    const rig r(nullptr);
    const lp::plan frame;
    const lp::scope on_ours(pool);
    lp_pool *ran_on = nullptr;
    const auto note = [&] { ran_on = lp::current_pool(); };
    lp::submit(nullptr, note, lp::options().plan(frame));
    for (lp_group *scope : std::array<lp_group *, 2>{on_ours, nullptr}) {
        gpu::submit_host(r.gpus, note, lp::options().group(scope)).wait();
        EXPECT(ran_on && (std::exchange(ran_on, nullptr) == pool) == (scope != nullptr));
        frame.submit(lp::options().group(scope)).wait();
        EXPECT(ran_on && (std::exchange(ran_on, nullptr) == pool) == (scope != nullptr));
    }
}

TEST(what_has_no_manager_is_refused) {
    const simulator driver;
    gpu::manager gpus(pool);
    const device_words data(gpus, 0, words);
    const auto iota = gpu::module(gpus, kernels_ptx, kernels_ptx_size).kernel<iota_type>("iota");
    gpu::manager(std::move(gpus)).trim(0);
    const auto refused = [](const auto &action) {
        expect_error(LP_ERR_INVALID, 0, "the manager is NULL", action);
    };
    refused([&] { gpu::clear(data); });
    refused([&] { iota.launch(0, {1, 1}, data, 1, 0); });
    // NOLINTBEGIN(bugprone-use-after-move)
    refused([&] { device_words(gpus, 0, words); });
    refused([&] { gpu::submit_host(gpus, [] {}); });
    // NOLINTEND(bugprone-use-after-move)
}

TEST(all_may_outlive_the_manager) {
    const simulator driver;
    std::optional<gpu::manager> gpus = gpu::manager::try_create(pool);
    const gpu::module code(*gpus, kernels_ptx, kernels_ptx_size);
    const device_words data(*gpus, 1, words);
    const gpu::buffer<float> unused(*gpus, 1);
    const lp::plan frame(pool);
    const auto iota = code.kernel<iota_type>("iota");
    iota.launch(1, gpu::cover(words), data, words, 0, lp::options().plan(frame));
    const lp::task run = frame.submit();
    gpus.reset();
    run.wait();
    EXPECT_EQ(cudasim_get_stats(1).kernels, 1);
    expect_error(LP_ERR_CLOSED, 0, "", [&] { frame.submit().wait(); });
}

TEST(a_plan_keeps_what_its_steps_use_and_reads_its_values) {
    const rig r(pool);
    const lp::plan_with<uint32_t> frame(pool);
    const pinned_words out(r.gpus, 0, words);
    {
        const device_words data(r.gpus, 0, words);
        const auto iota =
            gpu::module(r.gpus, kernels_ptx, kernels_ptx_size).kernel<iota_type>("iota");
        lp::task last =
            iota.launch(0, r.all, data, words, *frame.values(), lp::options().plan(frame));
        const auto mark =
            [first = reinterpret_cast<CUdeviceptr>(data.data())](int, lp_cuda_stream stream) {
                EXPECT_OK(cuMemsetD32Async(first, 77, 1, stream));
            };
        last = gpu::submit(r.gpus, 0, mark, after(last).plan(frame), gpu::needs().capturable());
        gpu::download(out, data, after(last).plan(frame));
    }
    r.gpus.trim(0);
    for (const uint32_t first : {10U, 20U}) {
        frame.submit(first).wait();
        EXPECT(out[0] == 77 && is_series(out.part(1), first + 1, 1));
    }
    EXPECT_EQ(cudasim_calls("cuGraphLaunch"), 2);
}

TEST(tasks_and_the_applications_stream_follow_each_other) {
    const rig r(pool);
    CUcontext context;
    CUstream stream;
    CUevent event;
    CUdeviceptr theirs;
    EXPECT_OK(cuDevicePrimaryCtxRetain(&context, 0) || cuCtxPushCurrent(context) ||
              cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) || cuEventCreate(&event, 0) ||
              cuMemAlloc(&theirs, 12));
    const gpu::device_span<uint32_t> three(r.gpus, 0, reinterpret_cast<uint32_t *>(theirs), 3);
    gpu::stream_wait_task(r.gpus, 0, stream, gpu::fill(three, 1));
    EXPECT_OK(cuMemsetD32Async(theirs + 4, 2, 1, stream) || cuEventRecord(event, stream));
    const lp::task second = gpu::task_from_event(r.gpus, 0, event);
    EXPECT_OK(cuMemsetD32Async(theirs + 8, 3, 1, stream));
    uint32_t out[3];
    gpu::download(out, three, after(second, gpu::task_from_stream(r.gpus, 0, stream))).wait();
    EXPECT(is_series(out, 1, 1));
    const lp::task failed = lp::submit(pool, [] { throw oops{4}; });
    EXPECT_EQ(oops_from([&] { gpu::stream_wait_task(r.gpus, 0, stream, failed); }), 4);
    EXPECT_OK(cuMemFree(theirs) || cuEventDestroy(event) || cuStreamDestroy(stream) ||
              cuCtxPopCurrent(&context) || cuDevicePrimaryCtxRelease(0));
}

TEST(mistakes_and_failures_are_thrown_with_their_reasons) {
    const rig r(pool);
    const device_words data(r.gpus, 0, words);
    std::vector<uint32_t> small(3);
    const auto invalid = [](const char *part, const auto &action) {
        expect_error(LP_ERR_INVALID, 0, part, action);
    };
    invalid("different sizes", [&] { gpu::download(small, data); });
    invalid("not on the launch's device", [&] { r.iota.launch(1, r.all, data, words, 0); });
    invalid("no grain", [&] { gpu::clear(data, lp::options().grain(2)); });
    invalid("no GPU 2", [&] { (void)r.gpus.info(2); });
    invalid("grid[0] is 0", [&] { r.iota.launch(0, gpu::cover(0), data, 0, 0); });
    invalid("takes 3 arguments", [&] { r.code.kernel<void()>("iota").launch(0, {1, 1}).wait(); });
    expect_error(LP_ERR_LIMIT, 0, "grid[0]",
                 [&] { r.iota.launch(0, gpu::cover(size_t{1} << 50), data, 0, 0); });
    expect_error(LP_ERR_LIMIT, 0, "min_capability", [&] {
        r.iota.launch(0, r.all, data, 0, 0, {}, gpu::needs().min_capability(999));
    });
    expect_error(LP_ERR_GPU, 500, "no kernel", [&] { (void)r.code.kernel<void()>("absent"); });
    expect_error(LP_ERR_GPU, 2, "", [&] { device_words(r.gpus, 0, size_t{1} << 40); });
    EXPECT(!device_words::try_create(r.gpus, 0, SIZE_MAX / 4 + 2));
    EXPECT(!pinned_words::try_create(r.gpus, 0, SIZE_MAX / 4 + 2));
    const auto throws = [](int, lp_cuda_stream) { throw std::runtime_error("on purpose"); };
    expect_error(LP_ERR_EXCEPTION, 0, "on purpose", [&] { gpu::submit(r.gpus, 0, throws).wait(); });
    EXPECT_EQ(oops_from([&] { gpu::submit_host(r.gpus, [] { throw oops{3}; }).wait(); }), 3);
    small.clear();
    gpu::upload(device_words(r.gpus, 0, 0), small).wait();
}

TEST(having_no_gpu_need_not_throw) {
    const simulator driver(("profile=" + std::to_string(CUDASIM_NO_DEVICE)).c_str());
    EXPECT(!gpu::manager::try_create(pool));
    expect_error(LP_ERR_NO_GPU, 100, "", [&] { gpu::manager{pool}; });
}

} // namespace

// The linker sends this program's operator new through this.
extern "C" void *__real__Znwm(size_t size);

extern "C" void *__wrap__Znwm(size_t size) {
    if (std::exchange(out_of_memory, false))
        throw std::bad_alloc();
    return __real__Znwm(size);
}

Suite *test_suite() {
    return registered_suite("cuda.hpp");
}
