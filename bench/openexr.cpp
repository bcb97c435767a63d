// Usage: openexr FILE THREADS...
// Saves a noisy image of 192 MiB through openexr.hpp, and through OpenEXR's own threads and file.
// Each save has a process of its own, so that its peak of memory is its own.
#include <pool/openexr.hpp>

#include <ImfChannelList.h>
#include <ImfFrameBuffer.h>
#include <ImfHeader.h>
#include <ImfOutputFile.h>
#include <ImfThreading.h>

#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <random>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

namespace {

constexpr int width = 4096, height = 3072;
constexpr size_t channels = 4;
constexpr double mib = 1 << 20;

// `to` is a path or a stream. OpenEXR keeps two blocks in flight for each of `threads`.
template <class Target> void write_exr(Target &to, const std::vector<float> &pixels, int threads) {
    Imf::Header header(width, height);
    Imf::FrameBuffer slices;
    const float *first = pixels.data();
    for (const char *name : {"R", "G", "B", "A"}) {
        header.channels().insert(name, Imf::Channel(Imf::FLOAT));
        slices.insert(name, Imf::Slice::Make(Imf::FLOAT, first++, header.dataWindow(),
                                             channels * sizeof(float)));
    }
    Imf::OutputFile file(to, header, threads);
    file.setFrameBuffer(slices);
    file.writePixels(height);
}

struct contender {
    const char *name;
    bool on_libpool;
    int most_threads; // for the file
};

constexpr contender contenders[] = {{"OpenEXR alone", false, LP_MAX_THREADS},
                                    {"libpool", true, LP_MAX_THREADS},
                                    {"libpool, numThreads 4", true, 4}};

void measure(const char *path, int threads, const contender &who) {
    std::vector<float> pixels(channels * width * height);
    std::minstd_rand random;
    for (float &value : pixels)
        value = static_cast<float>(random()) * 0x1p-31f;

    const std::clock_t cpu_start = std::clock();
    const auto start = std::chrono::steady_clock::now();
    if (who.on_libpool) {
        const lp::pool pool(static_cast<unsigned>(threads));
        lp::exr_use_pool();
        lp::write_encoded(pool, path, [&](lp::output to) {
            lp::exr_ostream stream(to);
            write_exr(stream, pixels, std::min(threads, who.most_threads));
        }).wait();
    } else {
        Imf::setGlobalThreadCount(threads);
        write_exr(path, pixels, threads);
    }
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;

    rusage used{};
    getrusage(RUSAGE_SELF, &used);
    const double peak = static_cast<double>(used.ru_maxrss) * 1024;
    std::printf("| %d | %s | %.2f s | %.2f s | %.0f MiB | %.0f MiB | %.2f |\n", threads, who.name,
                took.count(), static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC,
                static_cast<double>(std::filesystem::file_size(path)) / mib, peak / mib,
                peak / static_cast<double>(pixels.size() * sizeof(float)));
    std::filesystem::remove(path);
}

} // namespace

int main(int argc, char **argv) try {
    std::puts(
        "| Threads | Saved by | Time | CPU time | File | Peak memory | Peak over the image |\n"
        "|---:|---|---:|---:|---:|---:|---:|");
    for (int i = 2; i < argc; i++) {
        const int threads = std::atoi(argv[i]);
        if (threads < 1)
            throw std::invalid_argument("a number of threads must be at least 1");
        for (const contender &who : contenders) {
            if (who.most_threads != LP_MAX_THREADS && who.most_threads >= threads)
                continue; // it would repeat the row above
            std::fflush(stdout);
            const pid_t child = fork();
            if (child == 0) {
                measure(argv[1], threads, who);
                return 0;
            }
            int status = 0;
            if (child < 0 || waitpid(child, &status, 0) != child || status != 0)
                return 1;
        }
    }
    return 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
