// Reading a mesh file.
#ifndef MESH_MESH_H
#define MESH_MESH_H

#include <cstdint>
#include <string>
#include <vector>

struct mesh {
    std::vector<float> positions;  // three for each vertex, all finite
    std::vector<uint32_t> corners; // three for each triangle, all in range; never empty
};

// Reads a Wavefront OBJ file, whatever its name. Throws an error that names the file and the cause.
mesh load_mesh(const std::string &path);

#endif
