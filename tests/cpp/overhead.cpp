// Times pool.hpp against the C calls that it wraps, in turns, and prints the median ratio.
#include <pool/pool.hpp>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace {

constexpr int rounds = 41, depth = 25, loops = 5000;
constexpr long fib_of_depth = 75025;
constexpr size_t units = 256;

struct fib_call {
    int n;
    long result;
};

void require(bool condition) {
    if (!condition)
        std::abort();
}

int c_join(void *arg) {
    auto *call = static_cast<fib_call *>(arg);
    if (call->n < 2) {
        call->result = call->n;
        return 0;
    }
    fib_call a{call->n - 1, 0}, b{call->n - 2, 0};
    const int status = lp_join(nullptr, c_join, &a, c_join, &b);
    call->result = a.result + b.result;
    return status;
}

long cpp_join(int n) {
    if (n < 2)
        return n;
    long a = 0, b = 0;
    lp::join(
        nullptr, [&a, n] { a = cpp_join(n - 1); }, [&b, n] { b = cpp_join(n - 2); });
    return a + b;
}

int c_submit(void *arg) {
    auto *call = static_cast<fib_call *>(arg);
    if (call->n < 2) {
        call->result = call->n;
        return 0;
    }
    fib_call a{call->n - 1, 0}, b{call->n - 2, 0};
    lp_task *task;
    require(lp_submit(nullptr, c_submit, &a, nullptr, &task) == 0 && c_submit(&b) == 0);
    const int status = lp_wait(task);
    lp_release(task);
    call->result = a.result + b.result;
    return status;
}

long cpp_submit(int n) {
    if (n < 2)
        return n;
    long a = 0;
    const lp::task task = lp::submit(nullptr, [&a, n] { a = cpp_submit(n - 1); });
    const long b = cpp_submit(n - 2);
    task.wait();
    return a + b;
}

// As c_submit, but the task gets a copy of its argument, as it does of a lambda.
struct copied_call {
    int n;
    long *result;
};

int c_submit_copy(void *arg) {
    const auto *call = static_cast<copied_call *>(arg);
    if (call->n < 2) {
        *call->result = call->n;
        return 0;
    }
    long a = 0, b = 0;
    copied_call first{call->n - 1, &a}, second{call->n - 2, &b};
    lp_task_options options{};
    options.arg_size = sizeof first;
    lp_task *task;
    require(lp_submit(nullptr, c_submit_copy, &first, &options, &task) == 0 &&
            c_submit_copy(&second) == 0);
    const int status = lp_wait(task);
    lp_release(task);
    *call->result = a + b;
    return status;
}

void c_fib_copying() {
    long result = 0;
    copied_call call{depth, &result};
    require(c_submit_copy(&call) == 0 && result == fib_of_depth);
}

void c_fib(lp_fn *fib) {
    fib_call call{depth, 0};
    require(fib(&call) == 0 && call.result == fib_of_depth);
}

int increment(void *cells, size_t begin, size_t end) {
    for (size_t i = begin; i < end; i++)
        static_cast<int *>(cells)[i]++;
    return 0;
}

void c_loops() {
    int cells[units] = {};
    for (int i = 0; i < loops; i++)
        require(lp_for(nullptr, units, increment, cells, nullptr) == 0);
    require(cells[units - 1] == loops);
}

void cpp_loops() {
    int cells[units] = {};
    for (int i = 0; i < loops; i++)
        lp::parallel_for(nullptr, units,
                         [&](size_t begin, size_t end) { increment(cells, begin, end); });
    require(cells[units - 1] == loops);
}

// Inside the pool's work, where tasks that make tasks are.
double milliseconds(void (*run)()) {
    const auto start = std::chrono::steady_clock::now();
    lp::parallel_for(nullptr, 1, [run](size_t, size_t) { run(); });
    const auto end = std::chrono::steady_clock::now();
    return std::chrono::duration<double, std::milli>(end - start).count();
}

double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
}

void compare(const char *name, void (*in_c)(), void (*in_cpp)()) {
    std::vector<double> c_times(rounds), ratios(rounds);
    for (size_t round = 0; round < rounds; round++) {
        c_times[round] = milliseconds(in_c);
        ratios[round] = milliseconds(in_cpp) / c_times[round];
    }
    std::printf("%-20s C %6.2f ms   C++ / C %.2f\n", name, median(c_times), median(ratios));
}

} // namespace

int main() try {
    compare(
        "fib by join", [] { c_fib(c_join); }, [] { require(cpp_join(depth) == fib_of_depth); });
    compare(
        "fib by submit", [] { c_fib(c_submit); },
        [] { require(cpp_submit(depth) == fib_of_depth); });
    compare("the same, C copies", c_fib_copying,
            [] { require(cpp_submit(depth) == fib_of_depth); });
    compare("small loops", c_loops, cpp_loops);
    return 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
