/* What a model sees of Relacy. Only checker.cpp includes Relacy itself, which is slow to compile.
 *
 * A model's threads are fibers that switch only before an atomic operation. So an ordinary variable
 * can keep the books for a check, and adds no ordering that would hide a fault. */
#ifndef MODEL_CHECKER_H
#define MODEL_CHECKER_H

#include <cstddef>
#include <cstdint>
#include <new>

namespace model {

/* The caller's place in the source, for the trace of a failure. */
struct site {
    explicit site(const char *in = __builtin_FUNCTION(), const char *of = __builtin_FILE(),
                  unsigned at = __builtin_LINE())
        : function(in), file(of), line(at) {}
    const char *function, *file;
    unsigned line;
};

[[noreturn]] void fail(const char *what, site where = site());

#define EXPECT(condition) ((condition) ? (void)0 : model::fail(#condition))

/* ---- Memory. It is tracked by address, so a record can be reused as another type. ---- */

enum order { relaxed, acquire, release, acq_rel, seq_cst };
enum change { replace, add, subtract, set_bits, keep_bits };

uint64_t load_word(const void *word, order how, site where);
void store_word(void *word, uint64_t value, order how, site where);
uint64_t change_word(void *word, size_t size, change what, uint64_t operand, order how, site where);

/* Returns the value that it saw, which is `expected` on success. */
uint64_t cas_word(void *word, uint64_t expected, uint64_t desired, order success, order failure,
                  site where);

/* Fails on a data race. */
void access_plain(const void *variable, bool writes);

/* Stands for free(). Each access to the memory, atomic ones too, must happen before this. */
void destroy(const void *memory, size_t size, site where = site());

/* A point in one thread's run. */
struct moment {
    int thread;
    size_t time;
};
moment now();
bool happens_before_now(moment earlier);

/* A futex that orders no memory. */
void sleep_while(const void *word, uint64_t expected, site where = site());
void wake_all(const void *word, site where = site());

/* ---- Scenarios ---- */

/* The constructor happens before every thread, and every thread before check(). */
struct scenario {
    virtual void thread(unsigned index) = 0;

    /* Runs when each thread has returned or is asleep. */
    virtual void check() {}

    /* If not, a sleeper that nobody is left to wake is a deadlock. */
    virtual bool may_end_asleep() {
        return false;
    }
};

constexpr size_t largest_scenario = 4096;
constexpr unsigned most_threads = 4;

/* A bound on preemptions that no run reaches. */
constexpr unsigned exhaustive = 1000000;

struct plan {
    const char *name;
    scenario *(*create)(void *memory);
    unsigned threads;
    unsigned short_bound, long_bound; /* preemptions in one run */
    const char *failure;              /* part of the report that it must end with, or null */
};

bool enrol(const plan &added) noexcept;

template <typename type> scenario *create(void *memory) {
    static_assert(sizeof(type) <= largest_scenario);
    return new (memory) type;
}

#define MODEL_FAILS(type, threads, short_bound, long_bound, failure)                               \
    const bool type##_enrolled =                                                                   \
        model::enrol({#type, model::create<type>, threads, short_bound, long_bound, failure})

#define MODEL(type, threads, short_bound, long_bound)                                              \
    MODEL_FAILS(type, threads, short_bound, long_bound, nullptr)

/* ---- For main.cpp ---- */

struct search {
    unsigned bound;       /* on preemptions, for a search of the whole tree */
    uint64_t random_runs; /* instead, if not 0 */
};

struct outcome {
    uint64_t runs;
    const char *failure; /* or null */
};

/* Prints the steps of a failing run, unless the plan expects one. */
outcome explore(const plan &chosen, search how);

} // namespace model

#endif
