// The parallel layer on oneTBB. Embree builds in the caller's arena, and OpenEXR has its own
// threads.
#include "parallel.h"

#include <ImfStdIO.h>
#include <ImfThreading.h>
#include <oneapi/tbb/blocked_range2d.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <filesystem>
#include <fstream>

#ifdef __SSE2__
#include <pmmintrin.h>
#endif

namespace parallel {
namespace {

struct state {
    tbb::task_group_context tracing{tbb::task_group_context::isolated};
    tbb::task_group saves[save_slots];
} * current;

} // namespace

void run(unsigned threads, bool serial_exr, const std::function<void()> &program) {
#ifdef __SSE2__
    _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); // the arena takes it over
#endif
    const int count = threads ? static_cast<int>(threads) : tbb::info::default_concurrency();
    const tbb::global_control limit(tbb::global_control::max_allowed_parallelism,
                                    static_cast<size_t>(count));
    if (!serial_exr)
        Imf::setGlobalThreadCount(count);
    tbb::task_arena(count).execute([&] {
        state started; // while an exception unwinds, each group's destructor waits for its save
        current = &started;
        program();
    });
}

RTCDevice new_device() {
    return rtcNewDevice(nullptr);
}

void commit(RTCDevice device, RTCScene scene) {
    rtcCommitScene(scene);
    if (const RTCError error = rtcGetDeviceError(device))
        throw std::runtime_error("cannot build the scene: Embree's error " + std::to_string(error));
}

bool for_tiles(size_t width, size_t height, const std::function<void(const tile &)> &body) {
    using range = tbb::blocked_range2d<size_t>;
    tbb::parallel_for(
        range(0, height, tile_size, 0, width, tile_size),
        [&](const range &part) {
            body({part.cols().begin(), part.cols().end(), part.rows().begin(), part.rows().end()});
        },
        current->tracing);
    return !current->tracing.is_group_execution_cancelled();
}

void cancel() {
    current->tracing.cancel_group_execution();
}

void save(size_t slot, const std::string &path, std::function<void(Imf::OStream &)> encode) {
    current->saves[slot].run([path, encode = std::move(encode)] {
        const std::string draft = path + ".draft";
        std::ofstream file(draft, std::ios::binary);
        Imf::StdOFStream stream(file, path.c_str());
        encode(stream);
        file.close();
        if (!file)
            throw std::runtime_error("cannot write " + draft);
        std::filesystem::rename(draft, path);
    });
}

void finish_save(size_t slot) {
    current->saves[slot].wait();
}

} // namespace parallel
