#include "mesh.h"

#include <tiny_obj_loader.h>

#include <algorithm>
#include <cerrno>
#include <cfloat>
#include <charconv>
#include <cmath>
#include <cstring>
#include <fstream>

namespace {

constexpr char blanks[] = " \t\r\n";

// Passes a file to tinyobjloader line by line. That takes a bad number for 0, and skips a bad face
// or a first line with a byte order mark, all without an error. So this checks each line first.
class checked_lines final : public std::streambuf {
  public:
    explicit checked_lines(const std::string &path) : file_(path, std::ios::binary) {
        if (!file_)
            throw std::runtime_error(std::strerror(errno));
    }

  private:
    int_type underflow() override {
        if (!std::getline(file_, line_)) {
            if (file_.bad() || number_ == 0)
                throw std::runtime_error(file_.bad() ? std::strerror(errno) : "the file is empty");
            return traits_type::eof();
        }
        if (++number_ == 1 && line_.compare(0, 3, "\xef\xbb\xbf") == 0)
            line_.erase(0, 3);
        if (line_.find('\0') != std::string::npos)
            refuse("this is binary or UTF-16, and not the text of an OBJ file");
        if (line_.find('\r') < line_.find_last_not_of(blanks) + 1)
            refuse("it ends with CR alone; save the file with LF or CRLF");
        line_.erase(std::min(line_.find('#'), line_.size()));
        line_ += '\n';
        check(line_.c_str() + std::strspn(line_.c_str(), blanks));
        setg(line_.data(), line_.data(), line_.data() + line_.size());
        return traits_type::to_int_type(line_[0]);
    }

    void check(const char *at) {
        const char kind = *at++;
        if (kind && file_.eof())
            refuse("the file seems cut short; if it is whole, end it with a line break");
        if ((kind != 'v' && kind != 'f') || !std::strchr(blanks, *at))
            return;
        int fields = 0;
        for (const char *end; *(at += std::strspn(at, blanks)); at = end, fields++) {
            end = at + std::strcspn(at, blanks);
            if (kind == 'v' && !is_coordinate(at, end))
                refuse("a coordinate is not a finite number such as -1.5");
            if (kind == 'f' && !is_corner(at, end))
                refuse("a corner is none of the " + std::to_string(vertices_) + " vertices so far");
        }
        if (fields < 3)
            refuse(kind == 'v' ? "a vertex needs three coordinates" : "a face needs three corners");
        vertices_ += kind == 'v';
    }

    static bool is_coordinate(const char *begin, const char *end) {
        double value = NAN;
        return std::from_chars(begin + (*begin == '+'), end, value).ptr == end &&
               std::abs(value) <= FLT_MAX;
    }

    // Vertices count from 1, or back from -1. A slash adds numbers that we do not use.
    bool is_corner(const char *begin, const char *end) const {
        int vertex = 0;
        const char *const rest = std::from_chars(begin, end, vertex).ptr;
        return (rest == end || *rest == '/') && vertex && std::labs(vertex) <= vertices_;
    }

    [[noreturn]] void refuse(const std::string &why) const {
        throw std::runtime_error("line " + std::to_string(number_) + ": " + why);
    }

    std::ifstream file_;
    std::string line_;
    long number_ = 0, vertices_ = 0;
};

} // namespace

mesh load_mesh(const std::string &path) try {
    checked_lines lines(path);
    std::istream text(&lines);
    text.exceptions(std::ios::badbit); // or the stream would swallow the errors above

    tinyobj::attrib_t attributes;
    std::vector<tinyobj::shape_t> shapes;
    std::vector<tinyobj::material_t> materials;
    std::string warnings, error;
    if (!tinyobj::LoadObj(&attributes, &shapes, &materials, &warnings, &error, &text))
        throw std::runtime_error(error.substr(0, error.find('\n')));

    mesh loaded{std::move(attributes.vertices), {}};
    for (const tinyobj::shape_t &shape : shapes)
        for (const tinyobj::index_t &corner : shape.mesh.indices)
            loaded.corners.push_back(static_cast<uint32_t>(corner.vertex_index));
    if (loaded.corners.empty())
        throw std::runtime_error("it has no faces, so it is cut short or no Wavefront OBJ file");
    return loaded;
} catch (const std::runtime_error &error) {
    throw std::runtime_error("cannot read " + path + ": " + error.what());
}
