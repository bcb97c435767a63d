// cuda.hpp with -fno-exceptions, in one program with the code that has them.
#include "cpp/cuda/rig.hpp"

#ifdef __cpp_exceptions
#error "this file needs -fno-exceptions"
#endif

namespace {

TEST(without_exceptions_calls_give_statuses_and_failed_tasks) {
    const simulator driver;
    const lp::cuda::manager gpus(pool);
    const lp::cuda::module code(gpus, kernels_ptx, kernels_ptx_size);
    EXPECT_OK(code.load(0));
    EXPECT_EQ(code.kernel<void()>("absent").status, LP_ERR_GPU);
    EXPECT_EQ(code.global<int>(0, "absent").status, LP_ERR_GPU);
    EXPECT_EQ(gpus.info(2).status, LP_ERR_INVALID);
    const auto iota = code.kernel<iota_type>("iota").value.value();
    const lp::cuda::device_memory<uint32_t> data(gpus, 0, words);
    std::vector<uint32_t> out(words);
    const lp::task filled = iota.launch(0, lp::cuda::cover(words), data, words, 3);
    EXPECT_OK(lp::cuda::download(out, data, lp::options().after(filled)).wait());
    EXPECT(is_series(out, 3, 1));
    EXPECT_EQ(lp::cuda::task_time(filled).status, LP_ERR_STATE);

    const lp::group job;
    const auto expect_refused = [](const lp::task &task, int status, const char *part) {
        lp_failure failure;
        EXPECT_EQ(task.wait(), status);
        EXPECT(lp_task_failure(task, &failure) == 0 && strstr(failure.message, part));
    };
    expect_refused(iota.launch(0, {1, 5000}, data, 0, 0, lp::options().group(job)), LP_ERR_LIMIT,
                   "block[0]");
    EXPECT_EQ(job.wait(), LP_ERR_LIMIT);
    expect_refused(lp::cuda::download(out, data.part(1)), LP_ERR_INVALID, "different sizes");
    const auto fails = [](int, lp_cuda_stream) { lp_fail(7, 0, "on purpose"); };
    expect_refused(lp::cuda::submit(gpus, 0, fails), 7, "on purpose");
    expect_refused(lp::cuda::submit(gpus, 9, fails), LP_ERR_INVALID, "no GPU 9");
}

} // namespace
