// A progressive renderer on Embree and OpenEXR. It saves each frame while the next one renders.
#include "options.h"
#include "scene.h"

#include <ImfChannelList.h>
#include <ImfFrameBuffer.h>
#include <ImfHeader.h>
#include <ImfOutputFile.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <future>
#include <thread>
#include <unistd.h>
#include <utility>

namespace {

using std::chrono::steady_clock;

// Only numbers to show or poll, so all accesses are relaxed.
std::atomic<bool> interrupted;      // set by the signal handler
std::atomic<uint64_t> samples_done; // added to by each tile

double seconds_since(steady_clock::time_point start) {
    return std::chrono::duration<double>(steady_clock::now() - start).count();
}

// Stands for a user interface's thread: it shows the progress, and turns Ctrl-C into a cancel.
class monitor {
  public:
    explicit monitor(double samples) : thread_(&monitor::watch, samples, done_.get_future()) {
        struct sigaction action {};
        action.sa_handler = [](int) { interrupted.store(true, std::memory_order_relaxed); };
        action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND); // a second Ctrl-C kills
        sigaction(SIGINT, &action, nullptr);
    }
    ~monitor() {
        done_.set_value();
        thread_.join();
    }

  private:
    static void watch(double samples, const std::future<void> &done) {
        const bool terminal = isatty(STDERR_FILENO);
        for (int shown = -1, last = 0; !last;) {
            last = done.wait_for(std::chrono::milliseconds(100)) == std::future_status::ready;
            if (interrupted.load(std::memory_order_relaxed))
                parallel::cancel();
            const auto traced = static_cast<double>(samples_done.load(std::memory_order_relaxed));
            const int percent = static_cast<int>(100 * traced / samples);
            if (std::exchange(shown, percent) != percent)
                std::fprintf(stderr, "Rendering: %d%%%c", percent, terminal ? '\r' : '\n');
        }
        if (terminal)
            std::fputc('\n', stderr);
    }

    std::promise<void> done_;
    std::thread thread_;
};

void write_exr(const film &image, Imf::OStream &to) {
    Imf::Header header(static_cast<int>(image.width), static_cast<int>(image.height));
    Imf::FrameBuffer channels;
    const float *first = image.pixels[0].getValue();
    for (const char *name : {"R", "G", "B"}) {
        header.channels().insert(name, Imf::Channel(Imf::FLOAT));
        channels.insert(name,
                        Imf::Slice::Make(Imf::FLOAT, first++, header.dataWindow(), sizeof(vec)));
    }
    Imf::OutputFile file(to, header);
    file.setFrameBuffer(channels);
    file.writePixels(static_cast<int>(image.height));
}

mesh load_and_report(const std::string &path, steady_clock::time_point launch) {
    mesh loaded = load_mesh(path);
    std::fprintf(stderr, "Read %zu triangles after %.4f s\n", loaded.corners.size() / 3,
                 seconds_since(launch));
    return loaded;
}

// Returns the number of whole passes, which is less than was asked for after a cancel.
unsigned render_frame(const scene &world, const options &given, unsigned frame, film &image,
                      steady_clock::time_point launch) {
    const float turn = static_cast<float>(frame) / static_cast<float>(given.frames);
    for (unsigned pass = 0; pass < given.passes; pass++) {
        const auto trace = [&](const parallel::tile &tile) {
            world.trace(tile, turn, pass, image);
            samples_done.fetch_add((tile.x_end - tile.x_begin) * (tile.y_end - tile.y_begin),
                                   std::memory_order_relaxed);
        };
        if (!parallel::for_tiles(image.width, image.height, trace))
            return pass;
        if (frame == 0 && pass == 0) {
            std::printf("First pass after %.4f s\n", seconds_since(launch));
            std::fflush(stdout);
        }
    }
    return given.passes;
}

// `films` has one for each save slot.
void render_orbit(const options &given, film *films, steady_clock::time_point launch) {
    const scene world(load_and_report(given.mesh, launch));
    std::filesystem::create_directories(given.output);

    const auto start = steady_clock::now();
    unsigned frames = 0;
    {
        const monitor progress(1.0 * given.width * given.height * given.passes * given.frames);
        for (; frames < given.frames; frames++) {
            const size_t slot = frames % parallel::save_slots;
            parallel::finish_save(slot);
            film &image = films[slot];
            image.width = given.width;
            image.height = given.height;
            image.pixels.resize(size_t{given.width} * given.height);
            if (render_frame(world, given, frames, image, launch) == 0)
                break;

            char name[32];
            std::snprintf(name, sizeof name, "/frame-%04u.exr", frames);
            parallel::save(slot, given.output + name,
                           [&image](Imf::OStream &to) { write_exr(image, to); });
        }
        for (size_t slot = 0; slot < parallel::save_slots; slot++)
            parallel::finish_save(slot);
    }
    std::printf("Saved %u of %u frames, %.4f a second\n", frames, given.frames,
                frames / seconds_since(start));
}

} // namespace

int main(int argc, char **argv) try {
    const auto launch = steady_clock::now();
    const options given = parse_options(argc, argv);
    film films[parallel::save_slots]{}; // they outlive their saves, even after an exception
    parallel::run(given.threads, given.serial_exr, [&] { render_orbit(given, films, launch); });
    return interrupted.load(std::memory_order_relaxed) ? 128 + SIGINT : 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
    return 1;
}
