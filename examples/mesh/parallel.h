// The renderer's whole parallel layer. with_libpool.cpp and with_onetbb.cpp each implement it.
#ifndef MESH_PARALLEL_H
#define MESH_PARALLEL_H

#if EMBREE_MAJOR == 3
#include <embree3/rtcore.h>
#else
#include <embree4/rtcore.h>
#endif

#include <ImfIO.h>

#include <functional>
#include <string>

namespace parallel {

constexpr size_t tile_size = 16;
constexpr size_t save_slots = 2;

struct tile {
    size_t x_begin, x_end, y_begin, y_end;
};

// Calls `program`, inside which the calls below work on `threads` threads (0: one for each CPU),
// with denormals flushed to zero. With `serial_exr`, one thread compresses a whole frame.
// No save is unfinished when it returns or throws.
void run(unsigned threads, bool serial_exr, const std::function<void()> &program);

RTCDevice new_device();
void commit(RTCDevice device, RTCScene scene);

// Returns false if it was cancelled, in which case it has left tiles out.
bool for_tiles(size_t width, size_t height, const std::function<void(const tile &)> &body);

// Stops the current for_tiles and all later ones, but no save. Any thread may call it.
void cancel();

// Starts to save a file, which appears whole or not at all. The slot's last save must be finished.
void save(size_t slot, const std::string &path, std::function<void(Imf::OStream &)> encode);

// Waits for the slot's save, if it has one, and throws its error.
void finish_save(size_t slot);

} // namespace parallel

#endif
