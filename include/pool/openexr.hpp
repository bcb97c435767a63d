// libpool for OpenEXR 3: its compression on a pool's threads, and its output as a write.
//
// Link OpenEXR yourself. All the code is in this header. docs/adapters.md has an example.
#ifndef LP_OPENEXR_HPP
#define LP_OPENEXR_HPP

#ifndef __cpp_exceptions
#error "openexr.hpp needs exceptions, as OpenEXR does"
#endif

#include <pool/io.hpp>
#include <pool/pool.hpp>

#include <IlmThreadPool.h>
#include <ImfIO.h>

#include <thread>

namespace lp {
inline namespace LP_CXX_NAMESPACE {

// Runs OpenEXR's jobs on a pool, and starts no thread.
//
// OpenEXR blocks until its jobs are done, in places that we cannot see. A job that stayed in a
// queue would hang a pool whose threads are all inside OpenEXR, and so would one that a cancel
// skipped. So a job is only offered to the pool. Unless a free thread takes it within a moment, the
// caller runs it. What OpenEXR waits for is then always running, and needs no blocking region or
// spare.
class exr_thread_provider final : public ILMTHREAD_NAMESPACE::ThreadPoolProvider {
    using job = ILMTHREAD_NAMESPACE::Task;

  public:
    // `on` must outlive the use of OpenEXR. With nullptr, each job goes to the pool of the task
    // that called OpenEXR, or to the default pool from outside any task.
    explicit exr_thread_provider(lp_pool *on = nullptr) noexcept : pool_(on) {}

    int numThreads() const override {
        return std::max(lp_pool_threads(target()), 1);
    }

    // The pool's size is not OpenEXR's to set.
    void setNumThreads(int) override {}

    void addTask(job *added) override {
        if (job *untaken = worth_offering() ? offer(added) : added)
            run(untaken);
    }

    // No job waits here, and those that are running do not refer to this object.
    void finish() override {}

  private:
    // Long enough for a sleeping worker to wake, which takes under half of this.
    static constexpr std::chrono::microseconds patience{200};

    // The task of this thread's last offer, if nobody came for it.
    static task &unanswered() noexcept {
        static thread_local task last;
        return last;
    }

    static void run(job *taken) noexcept {
        ILMTHREAD_NAMESPACE::TaskGroup *const waiting = taken->group();
        taken->execute();
        delete taken; // first, since its destructor uses the file, which the group's end may close
        if (waiting)
            waiting->finishOneTask();
    }

    lp_pool *target() const noexcept {
        return pool_ ? pool_ : lp_current_pool();
    }

    // While an unanswered offer is still queued, no thread has been free since it was made.
    bool worth_offering() const noexcept {
        return lp_task_state(unanswered()) == LP_STATE_FINISHED && !lp_cancelled() &&
               lp_pool_threads(target()) > 1;
    }

    // Returns the job if it is still the caller's to run. The two exchanges decide that, and are
    // relaxed because the submission has already published the job.
    job *offer(job *added) const noexcept try {
        const auto offered = std::make_shared<std::atomic<job *>>(added);
        const auto take = [offered] {
            if (job *taken = offered->exchange(nullptr, std::memory_order_relaxed))
                run(taken);
        };
        task taker = submit(target(), take, options().name("OpenEXR"));

        const auto deadline = std::chrono::steady_clock::now() + patience;
        while (offered->load(std::memory_order_relaxed) &&
               std::chrono::steady_clock::now() < deadline)
            std::this_thread::yield();
        job *const untaken = offered->exchange(nullptr, std::memory_order_relaxed);
        unanswered() = untaken ? std::move(taker) : task();
        return untaken;
    } catch (const std::exception &) {
        return added; // the submission was refused
    }

    lp_pool *pool_;
};

// Gives OpenEXR an exr_thread_provider, for the whole process. Call it once, before any file is
// open, in place of Imf::setGlobalThreadCount.
inline void exr_use_pool(lp_pool *on = nullptr) {
    ILMTHREAD_NAMESPACE::ThreadPool::globalThreadPool().setThreadProvider(
        new exr_thread_provider(on));
}

// An encoder's output as OpenEXR's stream. It calls lp_output_stream, so a large file is never
// whole in memory. Declare it before the Imf file, whose destructor writes the table of offsets.
// OpenEXR hides an error at that point, but the write still fails.
class exr_ostream final : public OPENEXR_IMF_NAMESPACE::OStream {
  public:
    // `name` only appears in OpenEXR's messages.
    explicit exr_ostream(lp_output *to, const char *name = "libpool output")
        : OStream(name), to_(to) {
        to_.stream();
    }

    void write(const char bytes[], int size) override {
        to_.append(bytes, static_cast<size_t>(size));
    }
    uint64_t tellp() override {
        return to_.tell();
    }
    void seekp(uint64_t position) override {
        to_.seek(position);
    }

  private:
    output to_;
};

} // namespace LP_CXX_NAMESPACE
} // namespace lp

#endif
