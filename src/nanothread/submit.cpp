#include "nanothread/submit.h"

#include "nanothread/exceptions.h"
#include "nanothread/library.h"
#include "nanothread/pools.h"
#include "nanothread/thread_ids.h"
#include "nanothread/times.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <new>

namespace dropin {
namespace {

// The argument that libpool copies into a task whose payload lies elsewhere.
struct Borrowed {
    lp__unit_fn *run;
    void *address;
    lp__deleter_fn *deleter; // copied only if it is set

    void *payload() const {
        return address;
    }
};

// The start of the argument of a task whose payload is copied along with it.
struct Embedded {
    lp__unit_fn *run;
    size_t offset;

    void *payload() {
        return reinterpret_cast<char *>(this) + offset;
    }
};

constexpr size_t max_alignment = 64;

// Dr.Jit's payloads hold a pointer for each array of a kernel, so this is room for 500 arrays.
constexpr size_t max_embedded = 4096;

// ---- What libpool calls ----

template <typename Argument> int run_units(void *arg, size_t begin, size_t end) noexcept {
    auto &argument = *static_cast<Argument *>(arg);
    const InCallback calling;
    try {
        for (size_t i = begin; i < end; i++)
            argument.run(static_cast<uint32_t>(i), argument.payload());
        return 0;
    } catch (...) {
        return fail_with(caught());
    }
}

template <typename Argument> int run_single(void *arg) noexcept {
    return run_units<Argument>(arg, 0, 1);
}

void call_deleter(lp__deleter_fn *deleter, void *payload) noexcept {
    if (!deleter)
        return;
    const InCallback calling;
    if (const std::exception_ptr thrown = capture([&] { deleter(payload); }))
        lp__log("nanothread: a payload's deleter threw: %s", describe(thrown));
}

void clean_up(void *arg, int /*status*/) noexcept {
    const auto &argument = *static_cast<const Borrowed *>(arg);
    call_deleter(argument.deleter, argument.address);
}

// ---- Handing the job to a pool ----

bool has_parent(const Submission &job) {
    for (uint32_t i = 0; i < job.parent_count; i++)
        if (job.parents[i])
            return true;
    return false;
}

bool is_profiled(const Submission &job) {
    return job.profile || profile_all.load(std::memory_order_relaxed);
}

template <typename Argument>
int enqueue(lp_pool *pool, const Submission &job, Argument *argument, size_t size,
            lp_cleanup_fn *cleanup, lp_task **out) {
    lp_task_options options{};
    options.after = job.parents;
    options.after_count = job.parent_count;
    options.arg_size = size;
    options.cleanup = cleanup;
    options.timed = is_profiled(job);
    if (!job.run || job.units == 0)
        return lp_submit(pool, nullptr, argument, &options, out);
    if (job.units > 1) {
        options.grain = 1; // units may block on each other
        return lp_submit_for(pool, job.units, run_units<Argument>, argument, &options, out);
    }
    return lp_submit(pool, run_single<Argument>, argument, &options, out);
}

int enqueue_borrowed(lp_pool *pool, const Submission &job, void *payload, lp__deleter_fn *deleter,
                     lp_task **out) {
    Borrowed argument{job.run, payload, deleter};
    const size_t size = deleter ? sizeof argument : offsetof(Borrowed, deleter);
    return enqueue(pool, job, &argument, size, deleter ? clean_up : nullptr, out);
}

// A type's alignment divides its size. So the payload goes at a multiple of the largest power of
// two in its size, and libpool aligns the whole by the same rule.
// Not inlined, so that its buffer is off the stack before any work runs on the caller.
[[gnu::noinline]] int enqueue_embedded(lp_pool *pool, const Submission &job, lp_task **out) {
    const size_t size = job.payload_size;
    const size_t offset = std::clamp(size & (~size + 1), sizeof(Embedded), max_alignment);
    alignas(max_alignment) char bytes[max_alignment + max_embedded];
    auto *argument = new (bytes) Embedded{job.run, offset};
    std::memcpy(bytes + offset, job.payload, size);
    const size_t padded = (size + offset - 1) & ~(offset - 1);
    return enqueue(pool, job, argument, offset + padded, nullptr, out);
}

[[gnu::noinline]] int enqueue_large(lp_pool *pool, const Submission &job, lp_task **out) {
    void *copy = lp__alloc(job.payload_size);
    if (!copy)
        return LP_ERR_MEMORY;
    std::memcpy(copy, job.payload, job.payload_size);
    const int status = enqueue_borrowed(pool, job, copy, lp__free, out);
    if (status != 0)
        lp__free(copy);
    return status;
}

int enqueue_job(lp_pool *pool, const Submission &job, lp_task **out) {
    const bool payload_is_read = job.run && job.units != 0;
    if (!job.payload) // as on stock, only a task that runs inline deletes a NULL payload
        return enqueue_borrowed(pool, job, nullptr, nullptr, out);
    if (!payload_is_read || job.deleter || job.payload_size == 0)
        return enqueue_borrowed(pool, job, job.payload, job.deleter, out);
    return job.payload_size <= max_embedded ? enqueue_embedded(pool, job, out)
                                            : enqueue_large(pool, job, out);
}

// ---- Doing the job on the caller ----

// Deletes the payload however the work ends.
struct PayloadOwner {
    lp__deleter_fn *deleter;
    void *payload;

    ~PayloadOwner() {
        call_deleter(deleter, payload);
    }
};

void run_in_order(const Submission &job) {
    const InCallback calling(job.pool);
    for (uint32_t i = 0; job.run && i < job.units; i++)
        job.run(i, job.payload);
}

[[gnu::noinline]] lp_task *run_inline(const Submission &job) {
    const PayloadOwner owner{job.deleter, job.payload};
    if (!is_profiled(job)) {
        run_in_order(job);
        return nullptr;
    }
    const uint64_t start_ns = lp__now_ns();
    run_in_order(job);
    return record_times(job.pool, start_ns, lp__now_ns());
}

// A loop that needs no memory: the first exception is kept on the caller's stack.
struct StackLoop {
    const Submission &job;
    std::atomic<bool> failed{false}; // whoever sets it writes `thrown`
    std::exception_ptr thrown{};     // read once lp_for has returned

    static int run(void *arg, size_t index, size_t /*end*/) noexcept {
        auto &loop = *static_cast<StackLoop *>(arg);
        const InCallback calling;
        const std::exception_ptr error =
            capture([&] { loop.job.run(static_cast<uint32_t>(index), loop.job.payload); });
        if (error && !loop.failed.exchange(true, std::memory_order_relaxed))
            loop.thrown = error;
        return error ? threw : 0;
    }
};

// False if the pool refused, and nothing has run.
bool run_with_help(lp_pool *pool, const Submission &job) {
    const InWait waiting;
    StackLoop loop{job};
    lp_task_options options{};
    options.grain = 1;
    const int status = lp_for(pool, job.units, StackLoop::run, &loop, &options);
    if (loop.thrown)
        std::rethrow_exception(loop.thrown);
    return status == 0;
}

// Returns the first parent that failed, if any.
lp_task *await_parents(const Submission &job) {
    const InWait waiting;
    lp_task *failed = nullptr;
    for (uint32_t i = 0; i < job.parent_count; i++) {
        const int status = lp_wait(job.parents[i]);
        if (status == LP_ERR_DEADLOCK)
            throw std::bad_alloc(); // fails the task that is submitting its own descendant
        if (status != 0 && !failed)
            failed = job.parents[i];
    }
    return failed;
}

// The ABI cannot refuse a job, so one that the pool has refused is finished here and now.
[[gnu::noinline]] lp_task *run_refused(lp_pool *pool, const Submission &job, int status) {
    static std::atomic<bool> warned{false}; // any thread writes it; it guards no other data
    if (!warned.exchange(true, std::memory_order_relaxed))
        lp__log("nanothread: tasks that cannot be queued run as they are submitted: %s",
                lp_strerror(status));
    const PayloadOwner owner{job.payload ? job.deleter : nullptr, job.payload};
    if (lp_task *failed = await_parents(job)) {
        lp_retain(failed); // to waits and children, it is the same as a task skipped because of it
        return failed;
    }
    if (!pool || !job.run || !run_with_help(pool, job))
        run_in_order(job);
    return nullptr;
}

// Where the system refuses every thread, not even a spare can run what OpenEXR is about to block
// on.
[[gnu::noinline]] void run_unattended(lp_task *task) {
    const InWait waiting;
    lp__wait_related(task);
}

} // namespace

// A task takes a few tens of nanoseconds, so its usual path is compiled as one function.
[[gnu::flatten]] lp_task *submit(const Submission &job) {
    if (job.units <= 1 && !job.always_async && !has_parent(job))
        return run_inline(job);
    lp_pool *pool = job.pool ? job.pool : resolve(nullptr);
    lp_task *task = nullptr;
    const int status = pool ? enqueue_job(pool, job, &task) : LP_ERR_MEMORY;
    if (status != 0)
        return run_refused(pool, job, status);
    if (!job.pool && job.units == 1 && !has_parent(job) && !lp__pool_has_thread(pool))
        run_unattended(task);
    return task;
}

} // namespace dropin
