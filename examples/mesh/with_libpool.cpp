// The parallel layer on libpool.
#include "parallel.h"

#include <pool/embree.h>
#include <pool/openexr.hpp>

namespace parallel {
namespace {

struct state {
    lp::pool pool;
    lp::scope tracing{pool};
    lp::task saves[save_slots]{};
} * current;

} // namespace

void run(unsigned threads, bool serial_exr, const std::function<void()> &program) {
    lp_pool_options options{};
    options.threads = threads;
    options.flush_to_zero = 1;
    state started{lp::pool(options)}; // the pool's destructor finishes the saves
    current = &started;
    if (!serial_exr)
        lp::exr_use_pool(started.pool);
    program();
}

RTCDevice new_device() {
    return rtcNewDevice(LP_EMBREE_CONFIG);
}

void commit(RTCDevice device, RTCScene scene) {
    if (const int status = lp_embree_commit(current->pool, device, scene, nullptr))
        throw std::runtime_error(std::string("cannot build the scene: ") + lp_strerror(status));
}

bool for_tiles(size_t width, size_t height, const std::function<void(const tile &)> &body) try {
    lp::for_tiles(
        nullptr, {width, height, tile_size, tile_size},
        [&](const lp_tile &part) {
            body({part.x_begin, part.x_end, part.y_begin, part.y_end});
        },
        lp::options().group(current->tracing));
    return true;
} catch (const lp::error &error) {
    if (error.status() != LP_ERR_CANCELLED)
        throw;
    return false;
}

void cancel() {
    current->tracing.cancel();
}

// With high priority, a worker leaves the next frame's tiles for the encoder.
void save(size_t slot, const std::string &path, std::function<void(Imf::OStream &)> encode) {
    current->saves[slot] = lp::write_encoded(
        current->pool, path.c_str(),
        [encode = std::move(encode)](lp::output to) {
            lp::exr_ostream stream(to);
            encode(stream);
        },
        lp::options().priority(LP_PRIORITY_HIGH));
}

void finish_save(size_t slot) {
    current->saves[slot].wait();
}

} // namespace parallel
