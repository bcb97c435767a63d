/* No job is left waiting while a worker sleeps. The steps follow search.c, worker.c and
 * ready.c in src/pool/sched/.
 *
 * A job keeps its worker for good, as if it waited for the others. So no worker can come back and
 * make up for a lost wake-up. */
#define LP_DEQUE_SIZE 2
#define LP_IDLE_WORKERS 65

#include "queue/idle.h"
#include "model/checker/futex.h"
#include "model/checker/job.h"
#include "queue/deque.h"
#include "queue/stack.h"

#include <initializer_list>

namespace {

struct entry {
    lp__link link;
    job work;
};

/* The scenario says which queues exist, since each one that is scanned multiplies the runs. */
struct pool : model::scenario {
    pool() {
        lp__idle_init(&idle);
        for (auto *wakes : {&idle.futexes[0], &idle.futexes[1], &idle.futexes[64]})
            lp__store(wakes, UINT32_MAX, LP_RELAXED); /* about to wrap */
    }

    /* As lp__pool_work. */
    virtual size_t work() = 0;

    /* False if there is none. */
    virtual bool take_job(unsigned worker) = 0;

    virtual bool is_surplus(unsigned /*worker*/) {
        return false;
    }

    void notify() {
        if (lp__idle_may_have_sleeper(&idle) && lp__idle_searchers(&idle) == 0)
            lp__idle_wake_one(&idle);
    }

    void wake_worker(unsigned worker) {
        if (!lp__idle_wake(&idle, worker))
            notify();
    }

    void leave_search_to_others(bool &is_searcher) {
        if (lp__idle_searchers(&idle) < 2)
            return;
        is_searcher = lp__idle_stop_search(&idle);
        if (is_searcher)
            lp__idle_start_search(&idle);
    }

    /* One round stands for all of the spinning. */
    bool search(unsigned worker, bool &is_searcher) {
        if (is_searcher && take_job(worker))
            return true;
        if (is_searcher)
            leave_search_to_others(is_searcher);
        if (!spins || is_surplus(worker))
            return false;
        is_searcher = is_searcher || lp__idle_try_search(&idle);
        return take_job(worker);
    }

    void sleep_until_woken(unsigned worker, bool is_searcher) {
        lp__idle_prepare_park(&idle, worker);
        if (is_searcher)
            lp__idle_stop_search(&idle);
        if (is_surplus(worker))
            wake_worker(worker);
        else if (work())
            notify();
        lp__idle_park(&idle, worker);
    }

    void pass_on_work(bool was_woken, size_t ours = 0) {
        size_t jobs = lp__idle_may_have_sleeper(&idle) ? work() : 0;
        if (jobs <= ours)
            return;
        if (was_woken)
            lp__idle_wake_some(&idle, jobs - ours, LP_IDLE_WORKERS);
        notify();
    }

    void await_work(unsigned worker, bool has_slept = false) {
        bool is_searcher = has_slept, found;
        while (!(found = search(worker, is_searcher)) && !is_surplus(worker)) {
            sleep_until_woken(worker, is_searcher);
            is_searcher = has_slept = true;
        }
        if (is_searcher && (lp__idle_stop_search(&idle) || has_slept))
            pass_on_work(has_slept && found);
    }

    /* For a worker that the constructor has announced. */
    void await_wake(unsigned worker) {
        lp__idle_park(&idle, worker);
        await_work(worker, true);
    }

    void put_to_sleep(unsigned worker) {
        lp__idle_prepare_park(&idle, worker);
    }

    bool may_end_asleep() override {
        return true;
    }

    void check() override {
        for (const entry &each : entries)
            EXPECT(!each.work.is_waiting());
        EXPECT(lp__idle_searchers(&idle) == 0);
        int bits =
            __builtin_popcountll(lp__idle_sleepers(&idle, 0)) + lp__idle_is_asleep(&idle, 64);
        EXPECT(lp__load(&idle.sleepers, LP_RELAXED) == (uint32_t)bits);
    }

    lp__idle idle;
    entry entries[2];
    bool spins = true; /* not on one CPU, where a worker searches only after it has been woken */
};

struct pool_with_deque : pool {
    pool_with_deque() {
        lp__deque_init(&deque);
    }

    void push(unsigned number) {
        entries[number].work.prepare();
        EXPECT(lp__deque_push(&deque, number + 1));
    }

    void submit(unsigned number) {
        push(number);
        notify();
    }

    size_t work() override {
        return lp__deque_size(&deque);
    }

    bool take_job(unsigned /*worker*/) override {
        uintptr_t item = lp__deque_steal(&deque);
        if (item)
            entries[item - 1].work.run();
        return item != 0;
    }

    lp__deque deque;
};

struct pool_with_injector : pool {
    pool_with_injector() {
        lp__stack_init(&injector);
    }

    void submit(unsigned number) {
        entries[number].work.prepare();
        lp__stack_push(&injector, &entries[number].link);
        notify();
    }

    size_t work() override {
        return !lp__stack_is_empty(&injector);
    }

    static bool run_first(lp__link *list) {
        if (list)
            reinterpret_cast<entry *>(list)->work.run();
        return list != nullptr;
    }

    bool take_job(unsigned /*worker*/) override {
        return run_first(lp__stack_take(&injector));
    }

    lp__stack injector;
};

template <typename base> struct one_job : base {
    void thread(unsigned index) override {
        if (index == 0)
            this->await_work(0);
        else
            this->submit(0);
    }
};
using job_in_deque = one_job<pool_with_deque>;
using job_in_injector = one_job<pool_with_injector>;
MODEL(job_in_deque, 2, 4, 7);
MODEL(job_in_injector, 2, 5, 8);

/* The worker goes to sleep without having counted as a searcher. */
struct uncounted_worker : job_in_injector {
    uncounted_worker() {
        spins = false;
    }
};
MODEL(uncounted_worker, 2, 5, 8);

/* The submitter may leave both jobs to the searcher, which must then wake the sleeper. */
struct work_is_passed_on : pool_with_deque {
    work_is_passed_on() {
        put_to_sleep(1);
    }

    void thread(unsigned index) override {
        if (index == 0)
            return await_work(0);
        if (index == 1)
            return await_wake(1);
        submit(0);
        submit(1);
    }
};
MODEL(work_is_passed_on, 3, 2, 3);

/* Only one of them becomes the searcher. */
struct two_spinners : pool_with_deque {
    void thread(unsigned index) override {
        if (index < 2)
            return await_work(index);
        submit(0);
        submit(1);
    }
};
MODEL(two_spinners, 3, 2, 3);

/* Two workers have been woken for work that is gone, and each may leave the search to the other. */
struct two_searchers : pool_with_injector {
    two_searchers() {
        spins = false;
        lp__idle_start_search(&idle);
        lp__idle_start_search(&idle);
    }

    void thread(unsigned index) override {
        if (index < 2)
            return await_work(index, true);
        submit(0);
    }
};
MODEL(two_searchers, 3, 2, 3);

/* Worker 0 wakes itself just as the submitter is about to. Its job then adds another, and may rely
 * on the count of the submitter's failing attempt. */
struct wake_comes_too_late : pool_with_injector {
    wake_comes_too_late() {
        spins = false;
        put_to_sleep(0);
        put_to_sleep(1);
        entries[0].work.prepare();
        lp__stack_push(&injector, &entries[0].link);
    }

    void thread(unsigned index) override {
        if (index == 2)
            return notify();
        if (index == 0)
            notify();
        await_wake(index);
        if (!has_added) {
            has_added = true;
            submit(1);
        }
    }

    bool has_added = false;
};
MODEL(wake_comes_too_late, 3, 2, 3);

/* As lp__loop_deal. Worker 0 may wake itself first, and worker 1 is past the limit. */
struct woken_together : pool_with_deque {
    woken_together() {
        spins = false;
        put_to_sleep(1);
    }

    void thread(unsigned index) override {
        if (index == 0)
            return await_work(0);
        if (index == 1)
            return await_wake(1);
        push(0);
        push(1);
        lp__idle_wake_some(&idle, 2, 1);
        notify();
    }
};
MODEL(woken_together, 3, 2, 3);

/* A worker that takes both jobs leaves one in its overflow list, and scans skip those of
 * sleepers. */
struct pool_with_overflows : pool_with_injector {
    pool_with_overflows() {
        for (lp__stack &overflow : overflows)
            lp__stack_init(&overflow);
    }

    bool other_has_work(unsigned worker) {
        return !lp__idle_is_asleep(&idle, 1 - worker) &&
               !lp__stack_is_empty(&overflows[1 - worker]);
    }

    size_t work() override {
        return pool_with_injector::work() || other_has_work(0) || other_has_work(1);
    }

    bool take_job(unsigned worker) override {
        lp__link *list = lp__stack_take_in_order(&injector);
        if (!list && other_has_work(worker))
            list = lp__stack_take(&overflows[1 - worker]);
        if (list && list->next) {
            lp__stack_place(&overflows[worker], list->next);
            notify();
        }
        return run_first(list);
    }

    lp__stack overflows[2];
};

struct two_submitters : pool_with_overflows {
    two_submitters() {
        put_to_sleep(0);
    }

    void thread(unsigned index) override {
        if (index == 0)
            await_wake(0);
        else if (index == 1)
            await_work(1);
        else
            submit(index - 2);
    }
};
MODEL(two_submitters, 4, 1, 2);

/* Worker 0 is busy, and moves a job to its overflow list. */
struct job_in_overflow : pool_with_overflows {
    void thread(unsigned index) override {
        if (index == 1)
            return await_work(1);
        entries[0].work.prepare();
        entries[0].link.next = nullptr;
        lp__stack_place(&overflows[0], &entries[0].link);
        notify();
    }
};
MODEL(job_in_overflow, 2, 4, 7);

/* As lp__workers_set: worker 0 is told to leave, perhaps just as it is woken for the job. */
struct shrinking_pool : pool_with_injector {
    shrinking_pool() {
        lp__store(&dismissed, false, LP_RELAXED);
        put_to_sleep(1);
    }

    bool is_surplus(unsigned worker) override {
        return worker == 0 && lp__load(&dismissed, LP_SEQ_CST);
    }

    void thread(unsigned index) override {
        if (index == 0) {
            await_work(0);
            has_left = true;
        } else if (index == 1) {
            await_wake(1);
        } else if (index == 2) {
            submit(0);
        } else {
            lp__store(&dismissed, true, LP_SEQ_CST);
            wake_worker(0);
        }
    }

    void check() override {
        EXPECT(has_left);
        pool::check();
    }

    LP_ATOMIC(bool) dismissed;
    bool has_left = false;
};
MODEL(shrinking_pool, 4, 1, 2);

/* The searcher has seen a dealt block, which is gone by now, and is told to leave before it can
 * search again. The end of work_until_surplus makes up for the job that it takes for that block. */
struct found_block_is_gone : pool_with_deque {
    found_block_is_gone() {
        lp__idle_start_search(&idle);
        put_to_sleep(1);
    }

    void thread(unsigned index) override {
        if (index == 1)
            return await_wake(1);
        if (index == 2)
            return submit(0);
        if (lp__idle_stop_search(&idle))
            pass_on_work(false, 1);
        if (work())
            notify();
    }
};
MODEL(found_block_is_gone, 3, 2, 4);

/* The first worker whose bit is in the second word. */
struct growing_pool : pool_with_injector {
    void thread(unsigned index) override {
        if (index == 1)
            return submit(0);
        lp__idle_add_worker(&idle, 64);
        await_work(64);
    }
};
MODEL(growing_pool, 2, 4, 7);

} // namespace
