// The command line.
#ifndef MESH_OPTIONS_H
#define MESH_OPTIONS_H

#include <string>

struct options {
    std::string mesh, output = "frames";
    unsigned width = 640, height = 360, frames = 8, passes = 4, threads = 0;
    bool serial_exr = false;
};

// Exits with 0 after --help, and with 2 after a mistake.
options parse_options(int argc, char **argv);

#endif
