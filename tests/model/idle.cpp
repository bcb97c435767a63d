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

    virtual bool has_work() = 0;

    /* False if there is none. */
    virtual bool take_job(unsigned worker) = 0;

    virtual bool is_surplus(unsigned /*worker*/) {
        return false;
    }

    void notify() {
        if (lp__idle_searchers(&idle) == 0 && lp__idle_first_asleep(&idle) >= 0)
            lp__idle_wake_one(&idle);
    }

    void wake_worker(unsigned worker) {
        if (!lp__idle_wake(&idle, worker))
            notify();
    }

    /* The part of lp__await_work for a worker that counts as searching. */
    void search(unsigned worker) {
        while (!is_surplus(worker) && !take_job(worker)) {
            lp__idle_prepare_park(&idle, worker);
            if (is_surplus(worker))
                wake_worker(worker);
            else if (has_work())
                notify();
            lp__idle_park(&idle, worker);
        }
        if (lp__idle_stop_search(&idle) && lp__idle_first_asleep(&idle) >= 0 && has_work())
            notify();
    }

    void await_work(unsigned worker) {
        lp__idle_start_search(&idle);
        search(worker);
    }

    /* For a worker that the constructor has announced. */
    void await_wake(unsigned worker) {
        lp__idle_park(&idle, worker);
        search(worker);
    }

    void put_to_sleep(unsigned worker) {
        lp__idle_start_search(&idle);
        lp__idle_prepare_park(&idle, worker);
    }

    bool may_end_asleep() override {
        return true;
    }

    void check() override {
        for (const entry &each : entries)
            EXPECT(!each.work.is_waiting());
        EXPECT(lp__idle_searchers(&idle) == 0);
    }

    lp__idle idle;
    entry entries[2];
};

struct pool_with_deque : pool {
    pool_with_deque() {
        lp__deque_init(&deque);
    }

    void submit(unsigned number) {
        entries[number].work.prepare();
        EXPECT(lp__deque_push(&deque, number + 1));
        notify();
    }

    bool has_work() override {
        lp__offer offer;
        return lp__deque_peek(&deque, &offer);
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

    bool has_work() override {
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

struct two_searchers : pool_with_deque {
    void thread(unsigned index) override {
        if (index < 2)
            return await_work(index);
        submit(0);
        submit(1);
    }
};
MODEL(two_searchers, 3, 2, 3);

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

    bool has_work() override {
        return pool_with_injector::has_work() || other_has_work(0) || other_has_work(1);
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
