#include "options.h"

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <getopt.h>

namespace {

constexpr char usage[] = R"(Usage: render-mesh [OPTION...] MESH.obj
Renders an orbit around the mesh into EXR files. Ctrl-C saves what there is, and stops.

  --output FOLDER   where frame-0000.exr and the rest go (frames)
  --width N         up to 32768 (640)
  --height N        up to 32768 (360)
  --frames N        up to 1000000 (8)
  --passes N        samples for each pixel, up to 1000000 (4)
  --threads N       up to 4096 (one for each CPU)
  --serial-exr      compress each frame on one thread
)";

[[noreturn]] void refuse(const std::string &why) {
    std::fprintf(stderr, "%s. Try --help.\n", why.c_str());
    std::exit(2);
}

unsigned number(const char *name, unsigned most) {
    unsigned value = 0;
    const char *end = optarg + std::strlen(optarg);
    if (std::from_chars(optarg, end, value).ptr != end || value < 1 || value > most)
        refuse(std::string("--") + name + " takes a number from 1 to " + std::to_string(most) +
               ", not '" + optarg + "'");
    return value;
}

} // namespace

options parse_options(int argc, char **argv) {
    static const option known[] = {{"output", required_argument, nullptr, 'o'},
                                   {"width", required_argument, nullptr, 'w'},
                                   {"height", required_argument, nullptr, 'h'},
                                   {"frames", required_argument, nullptr, 'f'},
                                   {"passes", required_argument, nullptr, 'p'},
                                   {"threads", required_argument, nullptr, 't'},
                                   {"serial-exr", no_argument, nullptr, 's'},
                                   {"help", no_argument, nullptr, 'H'},
                                   {}};
    options given;
    for (int code; (code = getopt_long(argc, argv, "", known, nullptr)) != -1;) {
        switch (code) {
        case 'o':
            given.output = optarg;
            break;
        case 'w':
            given.width = number("width", 32768);
            break;
        case 'h':
            given.height = number("height", 32768);
            break;
        case 'f':
            given.frames = number("frames", 1000000);
            break;
        case 'p':
            given.passes = number("passes", 1000000);
            break;
        case 't':
            given.threads = number("threads", 4096);
            break;
        case 's':
            given.serial_exr = true;
            break;
        case 'H':
            std::fputs(usage, stdout);
            std::exit(0);
        default:
            refuse("The options are wrong");
        }
    }
    if (optind + 1 != argc)
        refuse("Name one mesh, in quotes if its path has spaces");
    given.mesh = argv[optind];
    return given;
}
