// Two simulated GPUs with the test kernels, for a build with or without exceptions.
#pragma once

#include <pool/cuda.hpp>

#include <numeric>
#include <string>

#include "cpp/suite.hpp"

extern "C" {
#include "cudasim/cudasim.h"
#include "cudasim/images.h"
CUDASIM_IMAGES(kernels);
}

using iota_type = void(uint32_t *, uint32_t, uint32_t);
using affine_type = void(uint32_t *, const uint32_t *, uint32_t, uint32_t, uint32_t);

constexpr uint32_t words = 300;

// Declare it first. At its end, no rule may have been broken and nothing may be left.
struct simulator {
    explicit simulator(const char *settings = "devices=2") {
        cudasim_config config{};
        EXPECT(cudasim_parse(&config, settings));
        cudasim_reset(&config);
    }
    simulator(const simulator &) = delete;
    simulator &operator=(const simulator &) = delete;
    ~simulator() {
        EXPECT_TEXT(cudasim_violations(), "");
        EXPECT_TEXT(cudasim_leaks(), "");
    }
};

template <class Range> bool is_series(const Range &values, uint32_t first, uint32_t step) {
    for (const uint32_t value : values)
        if (value != std::exchange(first, first + step))
            return false;
    return std::size(values) > 0;
}
