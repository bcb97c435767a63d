/* Runs scenarios under Relacy. Where Relacy's own operations promise more than C11 or Linux, the
 * ones here take that back; docs/verification.md lists what remains. */
#include "model/checker/checker.h"

#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <optional>

#include <relacy/relacy.hpp>
#undef new
#undef delete

namespace model {
namespace {

/* What is known about one address. */
struct shadow {
    rl::var_data *accesses; /* an atomic operation counts as a read, and destroy() as a write */
    std::optional<rl::atomic<uint64_t>> word;
};

struct extent {
    uintptr_t begin, size;
    bool holds(const void *address) const {
        return (uintptr_t)address - begin < size;
    }
};

/* A release store that later loads of other words may overtake. */
struct late_store {
    void *word;
    uint64_t value;
    site where;
};

struct fiber {
    std::optional<late_store> late;
    const void *asleep_on;
    bool just_scheduled;
    jmp_buf end;
};

constexpr unsigned most_addresses = 128, most_destroyed = 16;

/* The state of one run. */
struct run_state {
    const void *addresses[most_addresses];
    unsigned address_count;
    extent destroyed[most_destroyed];
    unsigned destroyed_count;
    fiber fibers[most_threads];
    unsigned awake;
    unsigned stride; /* a random run offers to switch threads at one step in this many */
    bool in_threads, ended_asleep;
    scenario *subject;
} run;

/* Never destructed, because a failed run leaves words whose context is gone. */
alignas(shadow) char shadow_memory[most_addresses * sizeof(shadow)];
shadow *const shadows = reinterpret_cast<shadow *>(shadow_memory);

const plan *current;
char failure[256];

rl::debug_info info(site where) {
    return {where.function, where.file, where.line};
}

rl::memory_order translate(order how) {
    const rl::memory_order orders[] = {rl::mo_relaxed, rl::mo_acquire, rl::mo_release,
                                       rl::mo_acq_rel, rl::mo_seq_cst};
    return orders[how];
}

fiber &self() {
    return run.fibers[rl::thread_index()];
}

[[noreturn]] void report(rl::test_result_e kind, const char *what, site where) {
    (void)snprintf(failure, sizeof failure, "%s", what);
    rl::ctx().fail_test(what, kind, info(where));
    __builtin_trap(); /* Relacy has left this fiber for good */
}

shadow &shadow_of(const void *address, site where) {
    for (unsigned i = 0; i < run.destroyed_count; i++)
        if (run.destroyed[i].holds(address))
            report(rl::test_result_access_to_freed_memory, "use after free", where);
    for (unsigned i = 0; i < run.address_count; i++)
        if (run.addresses[i] == address)
            return shadows[i];
    EXPECT(run.address_count < most_addresses);
    run.addresses[run.address_count] = address;
    return *new (&shadows[run.address_count++]) shadow{rl::ctx().var_ctor(), std::nullopt};
}

/* Lets another thread run, unless the scheduler has only just picked this one. */
void offer_switch() {
    if (self().just_scheduled)
        self().just_scheduled = false;
    else if (run.stride == 1 || rl::rand(run.stride) == 0)
        rl::ctx().sched();
}

/* One step of a thread: whatever is done to the word while this lives is indivisible. */
class step {
  public:
    step(const void *address, site where) : at(info(where)) {
        offer_switch();
        rl::ctx().disable_preemption();
        shadow &found = shadow_of(address, where);
        found.accesses->load(*rl::ctx().threadx_);
        word = found.word ? &*found.word : &found.word.emplace();
    }

    step(const step &) = delete;

    ~step() {
        rl::ctx().enable_preemption();
    }

    /* Relacy's failing CAS is a load that cannot be stale. */
    uint64_t load_newest(order how) const {
        uint64_t seen = ~word->debug_value();
        word->compare_exchange_strong(seen, 0, translate(how), at);
        return seen;
    }

    rl::atomic<uint64_t> *word;
    rl::debug_info at;
};

void finish_late_store() {
    std::optional<late_store> &late = self().late;
    if (!late)
        return;
    step one(late->word, late->where);
    one.word->store(late->value, rl::mo_release, one.at);
    late.reset();
}

uint64_t apply(change what, uint64_t value, uint64_t operand) {
    const uint64_t results[] = {operand, value + operand, value - operand, value | operand,
                                value & operand};
    return results[what];
}

void wake(unsigned thread, site where) {
    run.fibers[thread].asleep_on = nullptr;
    run.awake++;
    rl::ctx().unpark_thread((int)thread, false, info(where));
}

/* For a thread that sleeps or returns. The last one ends the run, and lets the sleepers go. */
void stop_running(site where) {
    if (--run.awake)
        return;
    for (unsigned thread = 0; thread < current->threads; thread++) {
        if (!run.fibers[thread].asleep_on)
            continue;
        if (!run.subject->may_end_asleep())
            report(rl::test_result_deadlock, "deadlock", where);
        run.ended_asleep = true;
        if (thread != rl::thread_index())
            wake(thread, where);
    }
}

template <int threads> struct suite : rl::test_suite<suite<threads>, threads> {
    void before() {
        alignas(256) static char memory[largest_scenario];
        run.address_count = run.destroyed_count = 0;
        run.awake = threads;
        run.stride = 1;
        run.in_threads = run.ended_asleep = false;
        for (fiber &each : run.fibers) {
            each.late.reset();
            each.asleep_on = nullptr;
        }
        run.subject = current->create(memory);
        run.in_threads = true;
        if (rl::ctx().is_random_sched())
            run.stride = 1u << rl::rand(5);
    }

    void thread(unsigned index) {
        self().just_scheduled = true;
        if (_setjmp(self().end))
            return;
        run.subject->thread(index);
        finish_late_store();
        stop_running(site());
    }

    void after() {
        run.in_threads = false;
        run.subject->check();
        for (unsigned i = 0; i < run.address_count; i++) {
            rl::ctx().var_dtor(shadows[i].accesses);
            shadows[i].~shadow();
        }
    }
};

/* Relacy takes a sleep for a yield, and then holds the sleeper back until all others have run. */
template <int threads> struct tree_scheduler : rl::context_bound_scheduler<threads> {
    using rl::context_bound_scheduler<threads>::context_bound_scheduler;

    rl::thread_id_t schedule(rl::unpark_reason &reason, unsigned /*yield*/) {
        return rl::context_bound_scheduler<threads>::schedule(reason, 0);
    }
};

template <int threads>
rl::test_result_e simulate(rl::test_params &params, std::ostream &state, bool replay) {
    if (params.search_type == rl::sched_random)
        return rl::run_test<suite<threads>, rl::random_scheduler<threads>>(params, state, replay);
    return rl::run_test<suite<threads>, tree_scheduler<threads>>(params, state, replay);
}

} // namespace

void fail(const char *what, site where) {
    report(rl::test_result_user_assert_failed, what, where);
}

/* ---- Memory ---- */

uint64_t load_word(const void *word, order how, site where) {
    if (self().late && self().late->word == word)
        finish_late_store();
    step one(word, where);
    return one.word->load(translate(how), one.at);
}

/* Relacy shows a delayed store only to loads, as a stale value, and never to an exchange. */
void store_word(void *word, uint64_t value, order how, site where) {
    finish_late_store();
    if (how == release && run.in_threads && rl::rand(2)) {
        self().late = {word, value, where};
        return;
    }
    step one(word, where);
    one.word->store(value, translate(how), one.at);
}

uint64_t change_word(void *word, size_t size, change what, uint64_t operand, order how,
                     site where) {
    finish_late_store();
    step one(word, where);
    uint64_t next = apply(what, one.word->debug_value(), operand) & UINT64_MAX >> (64 - 8 * size);
    return one.word->exchange(next, translate(how), one.at);
}

/* In C11 a CAS that fails is only a load, so it may fail on a stale value. */
uint64_t cas_word(void *word, uint64_t expected, uint64_t desired, order success, order failure,
                  site where) {
    finish_late_store();
    step one(word, where);
    uint64_t seen = one.word->load(translate(failure), one.at);
    if (seen != expected)
        return seen;
    if (one.word->debug_value() != expected)
        return one.load_newest(failure);
    return one.word->exchange(desired, translate(success), one.at);
}

void access_plain(const void *variable, bool writes) {
    rl::context &context = rl::ctx();
    site where(writes ? "a plain write" : "a plain read");
    if (context.collecting_history()) {
        char text[32];
        (void)snprintf(text, sizeof text, "<%p>", variable);
        context.exec_log_msg(info(where), text);
    }
    rl::var_data *accesses = shadow_of(variable, where).accesses;
    if (!(writes ? accesses->store(*context.threadx_) : accesses->load(*context.threadx_)))
        report(rl::test_result_data_race, "data race", where);
}

void destroy(const void *memory, size_t size, site where) {
    finish_late_store();
    shadow_of(memory, where); /* fails if this is the second time */
    extent gone = {(uintptr_t)memory, size};
    for (unsigned i = 0; i < run.address_count; i++)
        if (gone.holds(run.addresses[i]) && !shadows[i].accesses->store(*rl::ctx().threadx_))
            report(rl::test_result_data_race, "data race with a free", where);
    EXPECT(run.destroyed_count < most_destroyed);
    run.destroyed[run.destroyed_count++] = gone;
}

moment now() {
    const rl::thread_info_base *thread = rl::ctx().threadx_;
    return {thread->index_, thread->own_acq_rel_order_};
}

bool happens_before_now(moment earlier) {
    return rl::ctx().threadx_->acq_rel_order_[earlier.thread] >= earlier.time;
}

/* ---- The futex. Relacy's own makes the waker's writes visible to the sleeper. ---- */

void sleep_while(const void *word, uint64_t expected, site where) {
    finish_late_store();
    if (step one(word, where); one.load_newest(relaxed) != expected)
        return;
    if (rl::ctx().is_random_sched() && rl::rand(8) == 0)
        return; /* for no reason */
    self().asleep_on = word;
    stop_running(where);
    if (!run.ended_asleep)
        rl::ctx().park_current_thread(false, false, false, info(where));
    if (run.ended_asleep)
        _longjmp(self().end, 1);
    rl::ctx().threadx_->last_yield_ = 0; /* or no load would return what it did before the sleep */
    self().just_scheduled = true;
}

void wake_all(const void *word, site where) {
    finish_late_store();
    offer_switch();
    for (unsigned thread = 0; thread < current->threads; thread++)
        if (run.fibers[thread].asleep_on == word)
            wake(thread, where);
}

/* ---- Searching ---- */

outcome explore(const plan &chosen, search how) {
    const auto simulate_plan = chosen.threads == 2   ? simulate<2>
                               : chosen.threads == 3 ? simulate<3>
                                                     : simulate<most_threads>;
    std::ostream silence(nullptr);
    rl::test_params params;
    params.output_stream = params.progress_stream = &silence;
    params.search_type = how.random_runs ? rl::sched_random : rl::sched_bound;
    params.iteration_count = how.random_runs;
    params.context_bound = how.bound;
    current = &chosen;
    failure[0] = '\0';

    rl::ostringstream state;
    rl::test_result_e result = simulate_plan(params, state, false);
    outcome found = {params.stop_iteration, nullptr};
    if (result == rl::test_result_success)
        return found;
    if (!chosen.failure) {
        params.initial_state = state.str();
        params.collect_history = true;
        params.output_stream = &std::cerr;
        simulate_plan(params, silence, true);
    }
    found.failure = failure[0] ? failure : rl::test_result_str(result);
    return found;
}

} // namespace model
