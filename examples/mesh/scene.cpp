#include "scene.h"

#include <ImathBox.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace {

constexpr float full_turn = 6.2831853f;
constexpr int bounces = 4;

// From 0 to below 1, by the SplitMix64 generator.
float next(uint64_t &state) {
    uint64_t bits = state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return static_cast<float>(bits >> 40) * 0x1p-24f;
}

// A point on the unit sphere around the normal's tip gives a cosine-weighted direction.
vec scatter(const vec &normal, uint64_t &random) {
    const float z = 1 - 2 * next(random), angle = full_turn * next(random);
    const float radius = std::sqrt(1 - z * z);
    return (normal * 1.001f + vec(radius * std::cos(angle), radius * std::sin(angle), z))
        .normalize();
}

vec sky(const vec &along) {
    const bool sun = along.dot(vec(0.48f, 0.8f, 0.36f)) > 0.9f;
    return sun ? vec(7, 6, 5) : vec(0.25f, 0.32f, 0.45f) * (1 + 0.8f * along.y);
}

// Scales the mesh into the unit sphere, so that one camera suits any.
void fit(const std::vector<float> &positions, vec *fitted) {
    const auto vertex = [&](size_t i) {
        return Imath::V3d(positions[3 * i], positions[3 * i + 1], positions[3 * i + 2]);
    };
    Imath::Box3d bounds;
    for (size_t i = 0; i < positions.size() / 3; i++)
        bounds.extendBy(vertex(i));
    const double radius = bounds.size().length() / 2;
    if (radius == 0)
        throw std::runtime_error("all the vertices of the mesh are at one point");
    for (size_t i = 0; i < positions.size() / 3; i++)
        fitted[i] = vec((vertex(i) - bounds.center()) / radius);
}

} // namespace

scene::scene(const mesh &triangles) {
    device_.reset(parallel::new_device());
    if (!device_)
        throw std::runtime_error("cannot start Embree");
    scene_.reset(rtcNewScene(device_.get()));

    const std::unique_ptr<RTCGeometryTy, decltype(&rtcReleaseGeometry)> geometry(
        rtcNewGeometry(device_.get(), RTC_GEOMETRY_TYPE_TRIANGLE), rtcReleaseGeometry);
    void *const positions =
        rtcSetNewGeometryBuffer(geometry.get(), RTC_BUFFER_TYPE_VERTEX, 0, RTC_FORMAT_FLOAT3,
                                sizeof(vec), triangles.positions.size() / 3);
    void *const corners =
        rtcSetNewGeometryBuffer(geometry.get(), RTC_BUFFER_TYPE_INDEX, 0, RTC_FORMAT_UINT3,
                                3 * sizeof(uint32_t), triangles.corners.size() / 3);
    if (!positions || !corners)
        throw std::runtime_error("Embree has no memory for the mesh");
    fit(triangles.positions, static_cast<vec *>(positions));
    std::copy(triangles.corners.begin(), triangles.corners.end(), static_cast<uint32_t *>(corners));
    rtcCommitGeometry(geometry.get());
    rtcAttachGeometry(scene_.get(), geometry.get());
    parallel::commit(device_.get(), scene_.get());
}

vec scene::radiance(vec from, vec along, uint64_t &random) const {
    vec carried(1);
    for (int bounce = 0; bounce < bounces; bounce++) {
        RTCRayHit path{};
        path.ray = {from.x, from.y, from.z, 0, along.x, along.y, along.z, 0, INFINITY, ~0u, 0, 0};
        path.hit.geomID = RTC_INVALID_GEOMETRY_ID;
#if RTC_VERSION_MAJOR == 3
        RTCIntersectContext context;
        rtcInitIntersectContext(&context);
        rtcIntersect1(scene_.get(), &context, &path);
#else
        rtcIntersect1(scene_.get(), &path);
#endif
        if (path.hit.geomID == RTC_INVALID_GEOMETRY_ID)
            return carried * sky(along);

        vec normal = vec(path.hit.Ng_x, path.hit.Ng_y, path.hit.Ng_z).normalize();
        if (normal.dot(along) > 0)
            normal = -normal;
        from += along * path.ray.tfar + normal * 1e-4f;
        along = scatter(normal, random);
        carried *= vec(0.8f, 0.55f, 0.35f);
    }
    return vec(0);
}

void scene::trace(const parallel::tile &tile, float turn, unsigned pass, film &into) const {
    const vec eye = vec(std::sin(full_turn * turn), 0.5f, std::cos(full_turn * turn)) * 1.8f;
    const vec ahead = -eye.normalized(), right = ahead.cross(vec(0, 1, 0)).normalize();
    const vec down = ahead.cross(right);
    const auto width = static_cast<float>(into.width), height = static_cast<float>(into.height);
    const float pixel_size = 0.8f / std::min(width, height);

    for (size_t y = tile.y_begin; y < tile.y_end; y++) {
        for (size_t x = tile.x_begin; x < tile.x_end; x++) {
            uint64_t random = uint64_t{pass} << 32 | y << 16 | x;
            const float u = (static_cast<float>(x) + next(random) - width / 2) * pixel_size;
            const float v = (static_cast<float>(y) + next(random) - height / 2) * pixel_size;
            const vec sample = radiance(eye, (ahead + right * u + down * v).normalize(), random);
            vec &mean = into.pixels[y * into.width + x];
            mean = pass ? mean + (sample - mean) / static_cast<float>(pass + 1) : sample;
        }
    }
}
