/* The host build of kernels.cu. */
#include "cudasim/kernels.cu" // NOLINT(bugprone-suspicious-include): one source, two compilers

CUDASIM_BIND(nothing) {
    CUDASIM_EACH_THREAD nothing();
}

CUDASIM_BIND(iota) {
    CUDASIM_PARAM(uint32_t *, out);
    CUDASIM_PARAM(uint32_t, count);
    CUDASIM_PARAM(uint32_t, first);
    out = CUDASIM_WRITES(out, count);
    CUDASIM_EACH_THREAD iota(out, count, first);
}

CUDASIM_BIND(affine) {
    CUDASIM_PARAM(uint32_t *, out);
    CUDASIM_PARAM(const uint32_t *, in);
    CUDASIM_PARAM(uint32_t, count);
    CUDASIM_PARAM(uint32_t, factor);
    CUDASIM_PARAM(uint32_t, term);
    in = CUDASIM_READS(in, count);
    out = CUDASIM_WRITES(out, count);
    CUDASIM_EACH_THREAD affine(out, in, count, factor, term);
}

CUDASIM_BIND(accumulate) {
    CUDASIM_PARAM(uint32_t *, sums);
    CUDASIM_PARAM(const uint32_t *, in);
    CUDASIM_PARAM(uint32_t, count);
    CUDASIM_PARAM(uint32_t, pass);
    in = CUDASIM_READS(in, count);
    sums = CUDASIM_WRITES(sums, count);
    CUDASIM_EACH_THREAD accumulate(sums, in, count, pass);
}

CUDASIM_BIND(tally) {
    CUDASIM_PARAM(uint32_t *, total);
    total = CUDASIM_ADDS_ATOMICALLY(total, 1);
    CUDASIM_EACH_THREAD tally(total);
}

CUDASIM_BIND(read_table) {
    CUDASIM_PARAM(uint32_t *, out);
    const uint32_t *loaded = CUDASIM_READS((const uint32_t *)cudasim_variable("table"), 4);
    for (int i = 0; loaded && i < 4; i++)
        table[i] = loaded[i];
    out = CUDASIM_WRITES(out, 4);
    CUDASIM_EACH_THREAD read_table(out);
}

CUDASIM_BIND(heavy) {
    CUDASIM_PARAM(uint32_t *, out);
    CUDASIM_PARAM(const uint32_t *, in);
    in = CUDASIM_READS(in, HEAVY_WORDS);
    out = CUDASIM_WRITES(out, blockDim.x);
    CUDASIM_EACH_THREAD heavy(out, in);
}

CUDASIM_BIND(sum_shared) {
    CUDASIM_PARAM(uint32_t *, total);
    CUDASIM_PARAM(uint32_t, count);
    total = CUDASIM_WRITES(total, 1);
    CUDASIM_EACH_THREAD sum_shared(total, count);
}

CUDASIM_BIND(spin) {
    CUDASIM_PARAM(uint64_t, nanoseconds);
    CUDASIM_EACH_THREAD spin(nanoseconds);
}

CUDASIM_BIND(poke) {
    CUDASIM_PARAM(uint32_t *, target);
    target = CUDASIM_WRITES(target, 1);
    CUDASIM_EACH_THREAD poke(target);
}

CUDASIM_BIND(gate) {
    CUDASIM_PARAM(int, number);
    cudasim_await_gate(number);
    CUDASIM_EACH_THREAD gate(number);
}
