// libpool's GPU tasks for C++17. cuda.h states the rules of each call, and pool.hpp those of
// callbacks, handles and exceptions. See docs/gpus-cpp.md.
//
//   - A refusal is thrown with the CUresult as its code, and lp_cuda_error as its message.
//   - Memory, modules and buffers may be destroyed at any time: before their tasks have run, while
//     a plan has their steps, or after their manager. That waits for nothing. Once the manager has
//     gone, they have been freed with it, and may only be destroyed.
//   - Counts are in elements, which are copied as bytes.
//   - `how` is an lp::options. Its `grain`, `concurrency` and `order_only` give LP_ERR_INVALID.
#ifndef LP_CUDA_HPP
#define LP_CUDA_HPP

#include <pool/cuda.h>
#include <pool/pool.hpp>

#include <climits>
#include <cstring>
#include <mutex>

namespace lp {
inline namespace LP_CXX_NAMESPACE {
namespace detail {

inline outcome explained(int status) noexcept {
    outcome made = status;
    if (status)
        made.message = lp_cuda_error(&made.code);
    return made;
}

// As report and check, with the reason.
#ifdef __cpp_exceptions

inline void report_gpu(int status) {
    if (status)
        refused(nullptr, nullptr, explained(status));
}

inline void check_gpu(int status) {
    report_gpu(status);
}

#else

inline int report_gpu(int status) noexcept {
    return status;
}

inline void check_gpu(int status) noexcept {
    if (status)
        std::fprintf(stderr, "libpool: %s\n", lp_cuda_error(nullptr));
    check(status);
}

#endif

// What a manager's objects know of it. They share this, and so can tell that it has gone.
class gpu_link {
  public:
    explicit gpu_link(lp_pool *on) noexcept : pool(on) {}

    // `release` must not wait, or run a callback.
    template <class F> void unless_closed(const F &release) noexcept {
        const std::lock_guard<std::mutex> held(lock_);
        if (!closed_)
            release();
    }

    void close() noexcept {
        unless_closed([this] { closed_ = true; });
        if (lp_cuda_destroy(cuda) == 0)
            cuda = nullptr; // so that a late submission is refused
    }

    lp_pool *const pool;
    lp_cuda *cuda = nullptr;

  private:
    std::mutex lock_;
    bool closed_ = false;
};

template <class Handle, auto Release> struct gpu_releaser {
    std::shared_ptr<gpu_link> link;

    void operator()(Handle *handle) const noexcept {
        link->unless_closed([handle] { Release(handle); });
    }
};

// Device or pinned memory. It goes back once its owners have gone and its tasks have finished.
class gpu_block : public std::enable_shared_from_this<gpu_block> {
  public:
    gpu_block(std::shared_ptr<gpu_link> of, int device, bool on_host) noexcept
        : link(std::move(of)), place_{link ? link->cuda : nullptr, 0, on_host}, device_(device) {}
    gpu_block(const gpu_block &) = delete;
    gpu_block &operator=(const gpu_block &) = delete;

    // If a task could not be noted, or the barrier is refused, the memory stays until the manager
    // goes.
    ~gpu_block() {
        if (!place_.address || has_unknown_user_)
            return;
        forget_finished();
        link->unless_closed([this] { users_.empty() ? give_back(&place_, 0) : submit_barrier(); });
    }

    int allocate(size_t count, size_t element_size) noexcept {
        const size_t size = count > SIZE_MAX / element_size ? SIZE_MAX : count * element_size;
        if (!place_.on_host)
            return size ? lp_cuda_alloc(place_.cuda, device_, size, &place_.address) : 0;
        void *memory = nullptr;
        const int status = size ? lp_cuda_alloc_host(place_.cuda, device_, size, &memory) : 0;
        place_.address = reinterpret_cast<uintptr_t>(memory);
        return status;
    }

    template <class T> T *as() const noexcept {
        return reinterpret_cast<T *>(static_cast<uintptr_t>(place_.address));
    }

    // The task has been submitted, so an exception would free the memory beneath it.
    void keep_for(const task &user) noexcept {
        const std::lock_guard<std::mutex> held(lock_);
        const auto note = [&] {
            if (users_.size() == users_.capacity()) {
                forget_finished();
                users_.reserve(2 * users_.size() + 1);
            }
            users_.push_back(user);
        };
        if (attempt(note, [](const std::exception_ptr &) { return int{LP_ERR_MEMORY}; }))
            has_unknown_user_ = true;
    }

    const std::shared_ptr<gpu_link> link;

  private:
    struct place {
        lp_cuda *cuda;
        lp_cuda_ptr address;
        bool on_host;
    };

    static void give_back(void *arg, int) noexcept {
        const place &freed = *static_cast<const place *>(arg);
        if (freed.on_host)
            lp_cuda_free_host(freed.cuda,
                              reinterpret_cast<void *>(static_cast<uintptr_t>(freed.address)));
        else
            lp_cuda_free(freed.cuda, freed.address);
    }

    // In a scope of its own, or the caller's would wait for the users and take their failures.
    void submit_barrier() noexcept {
        lp_scope_options apart{};
        apart.independent = 1;
        lp_cuda_task_options barrier{};
        if (lp_scope_create(&apart, &barrier.group))
            return;
        barrier.after = reinterpret_cast<lp_task *const *>(users_.data());
        barrier.after_count = users_.size();
        barrier.arg_size = sizeof place_;
        barrier.cleanup = give_back;
        lp_cuda_submit(place_.cuda, device_, nullptr, &place_, &barrier, nullptr);
        lp_group_release(barrier.group);
    }

    void forget_finished() noexcept {
        const auto is_over = [](const task &user) {
            return lp_task_state(user) == LP_STATE_FINISHED;
        };
        users_.erase(std::remove_if(users_.begin(), users_.end(), is_over), users_.end());
    }

    place place_;
    int device_;
    std::mutex lock_;
    std::vector<task> users_;
    bool has_unknown_user_ = false;
};

// One thing that a task touches: a buffer, memory of ours, both, or neither.
struct gpu_operand {
    lp_cuda_use use;
    gpu_block *block;
};

// Gives this header's functions the private parts of its classes.
struct gpu_access {
    template <class Object> static const auto &link(const Object &of) noexcept {
        return of.link_;
    }
    template <class Object> static const auto &block(const Object &of) noexcept {
        return of.block_;
    }
};

} // namespace detail

namespace cuda {

// As a device: the manager chooses. The task's memory must then be in buffers.
inline constexpr int any = LP_CUDA_ANY;

// ---- The manager ----

// Destroying a manager waits for its tasks, and frees all that was made from it. `on` must outlive
// it. Inside one of its own tasks, it is not destroyed.
class manager {
  public:
    explicit manager(lp_pool *on = nullptr, const lp_cuda_options &settings = {})
        : link_(std::make_shared<detail::gpu_link>(on)) {
        detail::check_gpu(lp_cuda_create(on, &settings, &link_->cuda));
    }
    manager(manager &&) noexcept = default;
    manager &operator=(manager other) noexcept {
        std::swap(link_, other.link_);
        return *this;
    }
    ~manager() {
        if (link_)
            link_->close();
    }

    // For a program that can do without a GPU. If it is empty, lp_cuda_error tells why.
    static std::optional<manager> try_create(lp_pool *on = nullptr,
                                             const lp_cuda_options &settings = {}) {
        auto link = std::make_shared<detail::gpu_link>(on);
        if (lp_cuda_create(on, &settings, &link->cuda))
            return std::nullopt;
        return manager(&link, 0);
    }

    operator lp_cuda *() const &noexcept {
        return link_ ? link_->cuda : nullptr;
    }
    operator lp_cuda *() const && = delete;
    friend void lp_cuda_destroy(const manager &) = delete; // the destructor does that

    int devices() const noexcept {
        return std::max(lp_cuda_devices(*this), 0);
    }

    result<lp_cuda_info> info(int device) const {
        lp_cuda_info about;
        return detail::and_then(
            [&] { return detail::report_gpu(lp_cuda_device_info(*this, device, &about)); },
            [&] { return about; });
    }

    result<> trim(int device) const {
        return detail::report_gpu(lp_cuda_trim(*this, device));
    }

  private:
    friend detail::gpu_access;

    manager(std::shared_ptr<detail::gpu_link> *link, int) noexcept : link_(std::move(*link)) {}

    std::shared_ptr<detail::gpu_link> link_;
};

// ---- Memory ----

enum class side { host, device };

// Borrowed elements on the host or on one device.
template <class T, side Side> class span {
    static_assert(std::is_trivially_copyable_v<T>, "elements are copied as bytes");

  public:
    using value_type = T;

    span() noexcept = default;

    // The application's own memory, which must last until its tasks have finished.
    template <side S = Side, class = std::enable_if_t<S == side::host>>
    span(T *first, size_t count) noexcept : data_(first), size_(count) {}
    template <side S = Side, class = std::enable_if_t<S == side::device>>
    span(const manager &gpus, int device, T *first, size_t count) noexcept
        : span(detail::gpu_access::link(gpus).get(), nullptr, device, first, count) {}

    template <class U, class = std::enable_if_t<std::is_same_v<const U, T>>>
    span(const span<U, Side> &other) noexcept
        : span(other.link_, other.block_, other.device_, other.data_, other.size_) {}

    // On a device, this is an address for kernels, and the host must not read through it.
    T *data() const noexcept {
        return data_;
    }
    size_t size() const noexcept {
        return size_;
    }
    int device() const noexcept {
        return device_;
    }

    // Up to `count` elements from `first` on, as far as there are any.
    span part(size_t first, size_t count = SIZE_MAX) const noexcept {
        first = std::min(first, size_);
        return {link_, block_, device_, data_ + first, std::min(count, size_ - first)};
    }

    T *begin() const noexcept {
        static_assert(Side == side::host, "the host cannot read a device's memory: download it");
        return data_;
    }
    T *end() const noexcept {
        return begin() + size_;
    }
    T &operator[](size_t index) const noexcept {
        return begin()[index];
    }

  protected:
    template <class, side> friend class span;
    friend class module;
    friend detail::gpu_access;

    span(detail::gpu_link *link, detail::gpu_block *block, int device, T *first,
         size_t count) noexcept
        : link_(link), block_(block), device_(device), data_(first), size_(count) {}

  private:
    detail::gpu_link *link_ = nullptr;
    detail::gpu_block *block_ = nullptr;
    int device_ = 0;
    T *data_ = nullptr;
    size_t size_ = 0;
};

template <class T> using host_span = span<T, side::host>;
template <class T> using device_span = span<T, side::device>;

// Owns elements, which are not initialised. When it is destroyed, they stay until the tasks and
// plans that were given it, or a part of it, are done.
template <class T, side Side> class memory : public span<T, Side> {
    static_assert(alignof(T) <= 256, "the driver aligns memory to 256 bytes");

  public:
    memory() noexcept = default;
    // Pinned memory serves every device, and counts against the cap of this one.
    memory(const manager &gpus, int device, size_t count) {
        detail::check_gpu(allocate(gpus, device, count));
    }
    memory(memory &&other) noexcept {
        swap(other);
    }
    memory &operator=(memory other) noexcept {
        swap(other);
        return *this;
    }

    // If it is empty, lp_cuda_error tells why.
    static std::optional<memory> try_create(const manager &gpus, int device, size_t count) {
        memory made;
        if (made.allocate(gpus, device, count))
            return std::nullopt;
        return made;
    }

    // Also keeps it for a task that got only its data(), such as a CPU task or a write.
    void keep_for(const task &user) const {
        if (owned_)
            owned_->keep_for(user);
    }

  private:
    int allocate(const manager &gpus, int device, size_t count) {
        const auto &link = detail::gpu_access::link(gpus);
        owned_ = std::make_shared<detail::gpu_block>(link, device, Side == side::host);
        const int status = owned_->allocate(count, sizeof(T));
        view() = memory(link.get(), owned_.get(), device, count);
        return status;
    }

    memory(detail::gpu_link *link, detail::gpu_block *block, int device, size_t count) noexcept
        : span<T, Side>(link, block, device, block->as<T>(), count) {}

    span<T, Side> &view() noexcept {
        return *this;
    }

    void swap(memory &other) noexcept {
        std::swap(view(), other.view());
        owned_.swap(other.owned_);
    }

    std::shared_ptr<detail::gpu_block> owned_;
};

template <class T> using device_memory = memory<T, side::device>;
template <class T> using pinned_memory = memory<T, side::host>;

} // namespace cuda

namespace detail {

template <class T> cuda::host_span<T> span_of(const cuda::host_span<T> *elements) noexcept {
    return *elements;
}
void span_of(...);

// Our own host memory as it is, or any contiguous range that will not vanish with the statement.
template <class Range> auto on_host(Range &&elements) noexcept {
    if constexpr (!std::is_void_v<decltype(span_of(std::addressof(elements)))>) {
        return span_of(std::addressof(elements));
    } else {
        using element = std::remove_pointer_t<decltype(std::data(elements))>;
        static_assert(std::is_lvalue_reference_v<Range>, "the elements must outlive the task");
        static_assert(sizeof(decltype(*std::begin(elements))) == sizeof(element));
        (void)std::begin(elements); // which a device's memory refuses
        return cuda::host_span<element>(std::data(elements), std::size(elements));
    }
}

template <class T> lp_cuda_ptr address_of(const cuda::device_span<T> &elements) noexcept {
    return reinterpret_cast<uintptr_t>(elements.data());
}

} // namespace detail

namespace cuda {

// ---- Buffers that follow tasks ----

// A buffer with the way in which one task uses it.
template <class T> struct use : detail::gpu_operand {};

template <class T> class buffer {
    static_assert(std::is_trivially_copyable_v<T>, "elements are copied as bytes");

  public:
    // Lives only on devices.
    buffer(const manager &gpus, size_t count, const lp_cuda_buffer_options &settings = {})
        : buffer(gpus, host_span<T>(nullptr, count), settings, nullptr) {}

    // Its place on the host is pinned memory, which it keeps alive, or any contiguous range.
    template <class Range, class = decltype(std::data(std::declval<Range &>()))>
    buffer(const manager &gpus, Range &&host, const lp_cuda_buffer_options &settings = {})
        : buffer(gpus, detail::on_host(std::forward<Range>(host)), settings, nullptr) {}

    operator lp_cuda_buffer *() const &noexcept {
        return handle_.get();
    }
    operator lp_cuda_buffer *() const && = delete;
    friend void lp_cuda_buffer_release(const buffer &) = delete; // the destructor does that

    size_t size() const noexcept {
        return host_.size();
    }

    // For the callback of submit_host. Null if it lives only on devices.
    T *host() const noexcept {
        return host_.data();
    }

    // For a stream callback that uses it.
    T *address(int device) const noexcept {
        return reinterpret_cast<T *>(
            static_cast<uintptr_t>(lp_cuda_buffer_address(handle_.get(), device)));
    }

    use<const T> read() const noexcept {
        return {{{handle_.get(), LP_CUDA_READ}, pinned_.get()}};
    }
    use<T> read_write() const noexcept {
        return writing(LP_CUDA_READ_WRITE);
    }
    // Nothing is brought, so the task must write all of it.
    use<T> write() const noexcept {
        return writing(LP_CUDA_WRITE);
    }
    // As read_write(), even if the last writer of an ordered buffer failed or was cancelled.
    use<T> recover() const noexcept {
        return writing(LP_CUDA_RECOVER);
    }

  private:
    buffer(const manager &gpus, host_span<T> place, const lp_cuda_buffer_options &settings,
           std::nullptr_t)
        : host_(place), handle_(nullptr, {detail::gpu_access::link(gpus)}) {
        if (detail::gpu_block *block = detail::gpu_access::block(place))
            pinned_ = block->shared_from_this();
        const size_t bytes = size() > SIZE_MAX / sizeof(T) ? SIZE_MAX : size() * sizeof(T);
        lp_cuda_buffer *created;
        detail::check_gpu(lp_cuda_buffer_create(
            gpus, const_cast<std::remove_const_t<T> *>(place.data()), bytes, &settings, &created));
        handle_.reset(created);
    }

    use<T> writing(lp_cuda_access access) const noexcept {
        static_assert(!std::is_const_v<T>, "this buffer is only for reading");
        return {{{handle_.get(), access}, pinned_.get()}};
    }

    host_span<T> host_;
    std::shared_ptr<detail::gpu_block> pinned_;
    std::unique_ptr<lp_cuda_buffer, detail::gpu_releaser<lp_cuda_buffer, lp_cuda_buffer_release>>
        handle_;
};

template <class Range, class... Settings>
buffer(const manager &, Range &&host, const Settings &...)
    -> buffer<std::remove_pointer_t<decltype(std::data(host))>>;

// What a kernel or a callback needs, set in a chain as lp::options is. It borrows what it lists.
class needs {
  public:
    // Adds a use of a buffer, such as its read(), or memory that is to last for the task.
    // A kernel's own arguments need no listing.
    template <class... Things> needs &uses(const Things &...things) {
        (add(things), ...);
        return *this;
    }
    needs &min_memory(size_t bytes) noexcept {
        fields_.min_memory = bytes;
        return *this;
    }
    needs &min_capability(int capability) noexcept {
        fields_.min_capability = capability;
        return *this;
    }
    needs &capturable(bool on = true) noexcept {
        fields_.capturable = on;
        return *this;
    }

    const lp_cuda_task_options &fields() const noexcept {
        return fields_;
    }
    const std::vector<detail::gpu_operand> &operands() const noexcept {
        return operands_;
    }

  private:
    void add(const detail::gpu_operand &used) {
        operands_.push_back(used);
    }
    template <class T, side Side> void add(const span<T, Side> &used) {
        operands_.push_back({{}, detail::gpu_access::block(used)});
    }

    lp_cuda_task_options fields_{};
    std::vector<detail::gpu_operand> operands_;
};

} // namespace cuda

// ---- From a typed call to a C call ----

namespace detail {

// One submission, with N operands beside those in its needs.
template <size_t N> struct gpu_submission {
    const gpu_link *link; // null for empty memory, or a manager that was moved from
    const cuda::needs &wanted;
    std::array<gpu_operand, N> own;
    const char *mistake; // of the caller's, or null

    template <class F> void for_each_operand(const F &visit) const {
        std::for_each(own.begin(), own.end(), visit);
        std::for_each(wanted.operands().begin(), wanted.operands().end(), visit);
    }

    // Calls `c_call(manager, options, out)`.
    template <class CCall>
    outcome submit(const lp_task_options &given, lp_task **out, const CCall &c_call) const {
        if (mistake)
            return {LP_ERR_INVALID, 0, mistake};
        if (given.grain || given.concurrency || given.order_only)
            return {LP_ERR_INVALID, 0, "a GPU task has no grain, concurrency or order_only"};
        std::array<lp_cuda_use, N> few;
        std::vector<lp_cuda_use> many(wanted.operands().empty() ? 0 : N + wanted.operands().size());
        lp_cuda_use *uses = many.empty() ? few.data() : many.data();
        lp_cuda_task_options used = wanted.fields();
        int status = 0;
        for_each_operand([&](const gpu_operand &operand) {
            std::shared_ptr<gpu_block> *kept;
            if (operand.use.access)
                uses[used.use_count++] = operand.use;
            if (operand.block && given.plan && !status)
                status = keep(given.plan, operand.block->shared_from_this(), &kept);
        });
        if (status)
            return status;
        used.uses = used.use_count ? uses : nullptr;
        used.after = given.after;
        used.after_count = given.after_count;
        used.arg_size = given.arg_size;
        used.cleanup = given.cleanup;
        used.group = given.group;
        used.name = given.name;
        used.priority = given.priority;
        used.timed = given.timed != 0;
        used.plan = given.plan;
        return explained(c_call(link ? link->cuda : nullptr, &used, out));
    }

    // A step's handle counts as finished, and its plan keeps the memory.
    task keep_memory_for(task user) const {
        for_each_operand([&](const gpu_operand &operand) {
            if (operand.block)
                operand.block->keep_for(user);
        });
        return user;
    }

    template <class CCall> task plain(maybe_options how, const CCall &c_call) const {
        return keep_memory_for(submit_plain(link ? link->pool : nullptr, how,
                                            [&](const lp_task_options *given, lp_task **out) {
                                                return submit(*given, out, c_call);
                                            }));
    }

    // Calls `c_call(arg, manager, options, out)`.
    template <class F, class CCall>
    task stored(F &&callback, maybe_options how, const CCall &c_call) const {
        return keep_memory_for(submit_stored(
            link ? link->pool : nullptr, std::forward<F>(callback), how,
            [&](void *arg, const lp_task_options *given, lp_task **out) {
                return submit(*given, out, [&](auto... rest) { return c_call(arg, rest...); });
            }));
    }
};

inline gpu_submission<0> submission_to(const cuda::manager &gpus, const cuda::needs &wanted) {
    return {gpu_access::link(gpus).get(), wanted, {}, nullptr};
}

// What may be passed for a kernel's parameter. It lasts for the statement, and points at the
// caller's own variable, which may lie in a plan's values.
template <class T> class gpu_argument {
    static_assert(std::is_trivially_copyable_v<T>, "a kernel's arguments are copied as bytes");

    using target = std::remove_pointer_t<T>;
    // A conversion to a base class might change the address.
    template <class U>
    static constexpr bool points_to = std::is_pointer_v<T> &&std::is_convertible_v<U *, T> &&
                                      (std::is_void_v<target> ||
                                       std::is_same_v<const U, const target>);
    template <class U> using if_points_to = std::enable_if_t<points_to<U>, int>;
    template <class U>
    using if_converts = std::enable_if_t<std::is_arithmetic_v<U> && !std::is_const_v<U> &&
                                             !std::is_same_v<U, T> && std::is_convertible_v<U, T>,
                                         int>;

  public:
    gpu_argument(const T &value) noexcept : value_(std::addressof(value)) {}
    template <class U, if_converts<U> = 0> gpu_argument(U &) noexcept {
        static_assert(!sizeof(U), "this variable is not of the parameter's type: cast it");
    }
    template <class U, if_points_to<U> = 0>
    gpu_argument(U *const &address) noexcept : value_(&address) {}
    template <class U, if_points_to<U> = 0>
    gpu_argument(const cuda::device_span<U> &elements) noexcept
        : operand{{}, gpu_access::block(elements)},
          device(elements.data() ? elements.device() : anywhere), address_(address_of(elements)) {}
    template <class U, if_points_to<U> = 0>
    gpu_argument(const cuda::use<U> &used) noexcept : operand(used) {}
    template <class U, if_points_to<U> = 0> gpu_argument(const cuda::buffer<U> &whole) noexcept {
        if constexpr (std::is_const_v<target>)
            operand = whole.read();
        else
            operand = whole.read_write();
    }

    lp_cuda_arg get() const noexcept {
        if (operand.use.access)
            return LP_CUDA_BUFFER_ARG(operand.use.buffer);
        return {value_ ? value_ : &address_, sizeof(T)}; // NOLINT(bugprone-sizeof-expression)
    }

    static constexpr int anywhere = -1;
    gpu_operand operand{};
    int device = anywhere;

  private:
    const void *value_ = nullptr;
    lp_cuda_ptr address_ = 0;
};

} // namespace detail

namespace cuda {

// ---- Modules and kernels ----

// One to three integers. Too much, or less than 0, becomes a size that the launch refuses.
struct extent {
    template <class X, class Y = int, class Z = int,
              class = std::enable_if_t<std::is_convertible_v<X, size_t>>>
    extent(X x, Y y = 1, Z z = 1) noexcept : of{fit(x), fit(y), fit(z)} {}

    unsigned of[3];

  private:
    template <class Count> static unsigned fit(Count count) noexcept {
        static_assert(!std::is_floating_point_v<Count>, "a size is an integer");
        return static_cast<unsigned>(std::min<size_t>(static_cast<size_t>(count), UINT_MAX));
    }
};

struct shape {
    extent grid, block;
    size_t shared = 0; // bytes of dynamic shared memory
};

// The fewest blocks that have at least so many threads in each direction.
inline shape cover(extent threads, extent block = 256, size_t shared = 0) noexcept {
    for (int i = 0; i < 3; i++)
        if (block.of[i] && threads.of[i] && threads.of[i] != UINT_MAX)
            threads.of[i] = (threads.of[i] - 1) / block.of[i] + 1;
    return {threads, block, shared};
}

template <class Signature> class kernel;

// A kernel with its declared type, such as kernel<void(float *, unsigned)>. It keeps its module.
template <class... Params> class kernel<void(Params...)> {
  public:
    operator lp_cuda_kernel *() const &noexcept {
        return handle_;
    }
    operator lp_cuda_kernel *() const && = delete;

    // Submits a launch. A pointer parameter takes memory on that device, an address, or a buffer,
    // which is read, and also written unless the parameter points to const.
    task launch(int device, const shape &threads, const detail::gpu_argument<Params> &...arguments,
                detail::maybe_options how = {}, const needs &wanted = {}) const {
        const std::array<lp_cuda_arg, sizeof...(Params)> args{arguments.get()...};
        lp_cuda_launch_config config{handle_, {}, {}, threads.shared, args.data(), args.size()};
        std::copy_n(threads.grid.of, 3, config.grid);
        std::copy_n(threads.block.of, 3, config.block);
        const bool reachable =
            ((arguments.device == arguments.anywhere || arguments.device == device) && ...);
        const detail::gpu_submission<sizeof...(Params)> request{
            link_,
            wanted,
            {arguments.operand...},
            reachable ? nullptr : "an argument is not on the launch's device"};
        return request.plain(how, [&](lp_cuda *gpus, auto... rest) {
            return lp_cuda_launch(gpus, device, &config, rest...);
        });
    }

  private:
    friend class module;

    kernel(std::shared_ptr<lp_cuda_module> of, detail::gpu_link *link,
           lp_cuda_kernel *handle) noexcept
        : module_(std::move(of)), link_(link), handle_(handle) {}

    std::shared_ptr<lp_cuda_module> module_; // which keeps the link
    detail::gpu_link *link_;
    lp_cuda_kernel *handle_;
};

// A counted handle of PTX, a cubin or a fatbin.
class module {
  public:
    module(const manager &gpus, const void *image, size_t size,
           const char *name = nullptr) :link_(detail::gpu_access::link(gpus).get()) {
        lp_cuda_module_options settings{};
        settings.name = name;
        lp_cuda_module *created;
        detail::check_gpu(lp_cuda_module_create(gpus, image, size, &settings, &created));
        handle_.reset(created, detail::gpu_releaser<lp_cuda_module, lp_cuda_module_release>{
                                   detail::gpu_access::link(gpus)});
    }

    operator lp_cuda_module *() const &noexcept {
        return handle_.get();
    }
    operator lp_cuda_module *() const && = delete;
    friend void lp_cuda_module_release(const module &) = delete; // the destructor does that

    result<> load(int device) const {
        return detail::report_gpu(lp_cuda_module_load(*this, device));
    }

    // `Signature` may be decltype of the kernel's declaration. The driver knows only the number and
    // sizes of the parameters; if those differ, the launches fail.
    template <class Signature> result<cuda::kernel<Signature>> kernel(const char *name) const {
        lp_cuda_kernel *found;
        return detail::and_then(
            [&] { return detail::report_gpu(lp_cuda_module_kernel(*this, name, &found)); },
            [&] { return cuda::kernel<Signature>(handle_, link_, found); });
    }

    // A __device__ or __constant__ variable. Keep the module until its copies have finished.
    template <class T> result<device_span<T>> global(int device, const char *name) const {
        lp_cuda_ptr address;
        size_t size;
        return detail::and_then(
            [&] {
                return detail::report_gpu(
                    lp_cuda_module_global(*this, device, name, &address, &size));
            },
            [&] {
                T *first = reinterpret_cast<T *>(static_cast<uintptr_t>(address));
                return device_span<T>(link_, nullptr, device, first, size / sizeof(T));
            });
    }

  private:
    std::shared_ptr<lp_cuda_module> handle_; // which keeps the link
    detail::gpu_link *link_;
};

// ---- Copies ----

// As lp_cuda_rows, in elements.
struct rows {
    size_t width, height;
    size_t to_pitch = 0, from_pitch = 0;
};

} // namespace cuda

namespace detail {

inline bool holds_rows(size_t count, const cuda::rows &shape, size_t pitch) noexcept {
    pitch = pitch ? pitch : shape.width;
    return !shape.width || !shape.height ||
           (shape.width <= count && shape.height - 1 <= (count - shape.width) / pitch);
}

// All of `from` if there is no `shape`. Calls `c_call(manager, rows in bytes, options, out)`.
template <class To, class From, class CCall>
task copy_rows(const To &to, const From &from, const cuda::rows *shape, maybe_options how,
               const gpu_link *link, const CCall &c_call) {
    using element = typename To::value_type;
    static_assert(!std::is_const_v<element>, "the copy's target is const");
    static_assert(std::is_same_v<const element, const typename From::value_type>,
                  "the two sides of a copy have different types");
    const cuda::rows all = shape ? *shape : cuda::rows{from.size(), 1};
    const bool fits = shape ? holds_rows(to.size(), all, all.to_pitch) &&
                                  holds_rows(from.size(), all, all.from_pitch)
                            : to.size() == from.size();
    const size_t unit = sizeof(element), pitch_unit = all.height > 1 ? unit : 0;
    const lp_cuda_rows bytes{all.width * unit, all.height, all.to_pitch * pitch_unit,
                             all.from_pitch * pitch_unit};
    const cuda::needs none;
    const gpu_submission<2> request{link,
                                    none,
                                    {{{{}, gpu_access::block(to)}, {{}, gpu_access::block(from)}}},
                                    fits    ? nullptr
                                    : shape ? "the rows leave one side of the copy"
                                            : "the two sides of the copy have different sizes"};
    return request.plain(
        how, [&](lp_cuda *gpus, auto... rest) { return c_call(gpus, &bytes, rest...); });
}

template <class T, class U>
task copy_between(const cuda::device_span<T> &to, const cuda::host_span<U> &from,
                  const cuda::rows *shape, maybe_options how) {
    return copy_rows(to, from, shape, how, gpu_access::link(to), [&](lp_cuda *gpus, auto... rest) {
        return lp_cuda_upload_2d(gpus, to.device(), address_of(to), from.data(), rest...);
    });
}

template <class T, class U>
task copy_between(const cuda::host_span<T> &to, const cuda::device_span<U> &from,
                  const cuda::rows *shape, maybe_options how) {
    return copy_rows(
        to, from, shape, how, gpu_access::link(from), [&](lp_cuda *gpus, auto... rest) {
            return lp_cuda_download_2d(gpus, from.device(), to.data(), address_of(from), rest...);
        });
}

template <class T, class U>
task copy_between(const cuda::device_span<T> &to, const cuda::device_span<U> &from,
                  const cuda::rows *shape, maybe_options how) {
    return copy_rows(to, from, shape, how, gpu_access::link(to), [&](lp_cuda *gpus, auto... rest) {
        return lp_cuda_copy_2d(gpus, to.device(), address_of(to), from.device(), address_of(from),
                               rest...);
    });
}

} // namespace detail

namespace cuda {

// The host's side is pinned memory, a host_span or a contiguous range. The two sides have the same
// size, or else both hold the rows. LP_ERR_INVALID otherwise.

template <class T, class Range>
task upload(const device_span<T> &to, Range &&from, detail::maybe_options how = {}) {
    return detail::copy_between(to, detail::on_host(std::forward<Range>(from)), nullptr, how);
}

template <class Range, class T>
task download(Range &&to, const device_span<T> &from, detail::maybe_options how = {}) {
    return detail::copy_between(detail::on_host(std::forward<Range>(to)), from, nullptr, how);
}

template <class T, class U>
task copy(const device_span<T> &to, const device_span<U> &from, detail::maybe_options how = {}) {
    return detail::copy_between(to, from, nullptr, how);
}

template <class T, class Range>
task upload_2d(const device_span<T> &to, Range &&from, const rows &area,
               detail::maybe_options how = {}) {
    return detail::copy_between(to, detail::on_host(std::forward<Range>(from)), &area, how);
}

template <class Range, class T>
task download_2d(Range &&to, const device_span<T> &from, const rows &area,
                 detail::maybe_options how = {}) {
    return detail::copy_between(detail::on_host(std::forward<Range>(to)), from, &area, how);
}

template <class T, class U>
task copy_2d(const device_span<T> &to, const device_span<U> &from, const rows &area,
             detail::maybe_options how = {}) {
    return detail::copy_between(to, from, &area, how);
}

} // namespace cuda

namespace detail {

template <class T>
task set_elements(const cuda::device_span<T> &to, uint32_t value, size_t unit, maybe_options how) {
    static_assert(!std::is_const_v<T>, "the target is const");
    const cuda::needs none;
    const gpu_submission<1> request{
        gpu_access::link(to), none, {{{{}, gpu_access::block(to)}}}, nullptr};
    return request.plain(how, [&](lp_cuda *gpus, auto... rest) {
        return lp_cuda_memset(gpus, to.device(), address_of(to), value, unit,
                              to.size() * sizeof(T) / unit, rest...);
    });
}

} // namespace detail

namespace cuda {

// Sets every element to `value`.
template <class T>
task fill(const device_span<T> &to, const typename device_span<T>::value_type &value,
          detail::maybe_options how = {}) {
    constexpr size_t size = sizeof(T);
    static_assert((size == 1 || size == 2 || size == 4) && alignof(T) == size,
                  "the driver fills with aligned elements of 1, 2 or 4 bytes");
    uint32_t bits = 0;
    std::memcpy(&bits, std::addressof(value), sizeof value); // CUDA's hosts are little-endian
    return detail::set_elements(to, bits, sizeof value, how);
}

// Sets every byte to 0.
template <class T> task clear(const device_span<T> &to, detail::maybe_options how = {}) {
    return detail::set_elements(to, 0, 1, how);
}

// ---- Callbacks, and the application's streams ----

// Submits `enqueue(int device, lp_cuda_stream)`. Of an exception that is no lp::error, the task
// keeps only the message, with LP_ERR_EXCEPTION.
template <class F>
task submit(const manager &gpus, int device, F &&enqueue, detail::maybe_options how = {},
            const needs &wanted = {}) {
    return detail::submission_to(gpus, wanted)
        .stored(std::forward<F>(enqueue), how, [&](void *arg, lp_cuda *handle, auto... rest) {
            return lp_cuda_submit(handle, device, detail::submitted<std::decay_t<F>>::run, arg,
                                  rest...);
        });
}

// Submits a barrier whose edges stay on the GPU.
inline task submit(const manager &gpus, int device, std::nullptr_t, detail::maybe_options how = {},
                   const needs &wanted = {}) {
    return detail::submission_to(gpus, wanted).plain(how, [&](lp_cuda *handle, auto... rest) {
        return lp_cuda_submit(handle, device, nullptr, nullptr, rest...);
    });
}

// Submits `run()` as work of the pool, with the buffers that it uses in their host memory.
template <class F>
task submit_host(const manager &gpus, F &&run, detail::maybe_options how = {},
                 const needs &wanted = {}) {
    return detail::submission_to(gpus, wanted)
        .stored(std::forward<F>(run), how, [&](void *arg, lp_cuda *handle, auto... rest) {
            return lp_cuda_submit_host(handle, detail::submitted<std::decay_t<F>>::run, arg,
                                       rest...);
        });
}

// Only brings the buffers there.
inline task submit_host(const manager &gpus, std::nullptr_t, detail::maybe_options how,
                        const needs &wanted) {
    return detail::submission_to(gpus, wanted).plain(how, [&](lp_cuda *handle, auto... rest) {
        return lp_cuda_submit_host(handle, nullptr, nullptr, rest...);
    });
}

inline task task_from_stream(const manager &gpus, int device, lp_cuda_stream stream,
                             detail::maybe_options how = {}) {
    return detail::submission_to(gpus, {}).plain(how, [&](lp_cuda *handle, auto... rest) {
        return lp_cuda_task_from_stream(handle, device, stream, rest...);
    });
}

inline task task_from_event(const manager &gpus, int device, lp_cuda_event event,
                            detail::maybe_options how = {}) {
    return detail::submission_to(gpus, {}).plain(how, [&](lp_cuda *handle, auto... rest) {
        return lp_cuda_task_from_event(handle, device, event, rest...);
    });
}

// A task that is known to fail is reported as its wait would.
inline result<> stream_wait_task(const manager &gpus, int device, lp_cuda_stream stream,
                                 const task &first) {
    const int status = lp_cuda_stream_wait_task(gpus, device, stream, first);
    lp_failure failure;
    if (status && lp_task_failure(first, &failure) == 0 && failure.status == status)
        return first.wait();
    return detail::report_gpu(status);
}

// What the GPU measured for a finished task that was `timed`.
inline result<std::chrono::nanoseconds> task_time(const task &finished) {
    uint64_t ns;
    return detail::and_then([&] { return detail::report_gpu(lp_cuda_task_time(finished, &ns)); },
                            [&] { return std::chrono::nanoseconds(ns); });
}

} // namespace cuda
} // namespace LP_CXX_NAMESPACE
} // namespace lp

#endif
