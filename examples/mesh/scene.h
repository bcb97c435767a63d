// A mesh in Embree, lit by a sky, and the paths of light through it.
#ifndef MESH_SCENE_H
#define MESH_SCENE_H

#include "mesh.h"
#include "parallel.h"

#include <ImathVec.h>

#include <memory>

using vec = Imath::V3f;

// Each pixel is the mean of its samples so far, so a pass may stop at any tile.
struct film {
    unsigned width, height;
    std::vector<vec> pixels;
};

class scene {
  public:
    explicit scene(const mesh &triangles);

    // Adds sample number `pass` to the tile's pixels, seen from `turn` (0 to 1) of the orbit.
    // The result does not depend on how the image is cut into tiles.
    void trace(const parallel::tile &tile, float turn, unsigned pass, film &into) const;

  private:
    vec radiance(vec from, vec along, uint64_t &random) const;

    std::unique_ptr<RTCDeviceTy, decltype(&rtcReleaseDevice)> device_{nullptr, rtcReleaseDevice};
    std::unique_ptr<RTCSceneTy, decltype(&rtcReleaseScene)> scene_{nullptr, rtcReleaseScene};
};

#endif
