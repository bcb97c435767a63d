/* No job waits while a place is vacant and a spare may come, and no more spares come than there are
 * places or than the limit allows. The steps follow blocking.c, spares.c and ready.c in
 * src/pool/sched/, and src/pool/spare.c. Every worker is busy throughout. */
#include "queue/vacancy.h"
#include "model/checker/futex.h"

namespace {

struct mutex {
    mutex() {
        lp__store(&is_held, 0, LP_RELAXED);
    }

    void lock() {
        while (lp__exchange(&is_held, 1, LP_ACQUIRE))
            lp__futex_wait(&is_held, 1, LP_FOREVER);
    }

    void unlock() {
        lp__exchange(&is_held, 0, LP_RELEASE);
        lp__futex_wake_all(&is_held);
    }

    LP_ATOMIC(uint32_t) is_held;
};

/* A summoned thread is only counted. It keeps its job for good, so it cannot make up for a summons
 * that was lost. */
struct pool : model::scenario {
    pool() {
        lp__vacancies_init(&vacancies);
        lp__store(&jobs, 0, LP_RELAXED);
    }

    bool is_available() {
        return lp__vacancy_spares(&vacancies) < limit;
    }

    bool summon_spare() {
        if (lp__vacancy_count(&vacancies) <= 0 || !is_available())
            return false;
        summoning.lock();
        bool is_coming = is_available() && lp__vacancy_fill(&vacancies);
        if (is_coming) {
            EXPECT(++spares <= limit);
            summonses++;
            lp__vacancy_add_spare(&vacancies);
        }
        summoning.unlock();
        return is_coming;
    }

    void summon_rescuer() {
        if (!lp__vacancy_is_armed(&vacancies))
            return;
        summoning.lock();
        if (lp__vacancy_is_armed(&vacancies)) {
            rescuers++;
            lp__vacancy_disarm(&vacancies);
        }
        summoning.unlock();
    }

    void notify() {
        if (lp__vacancy_is_watched(&vacancies) && !summon_spare())
            summon_rescuer();
    }

    void push() {
        lp__fetch_add(&jobs, 1, LP_SEQ_CST);
        notify();
    }

    void check_queues() {
        if (lp__load(&jobs, LP_SEQ_CST))
            notify();
    }

    void lend_begin() {
        lp__vacancy_watch(&vacancies, 1);
        lp__vacancy_open(&vacancies, 1);
        check_queues();
    }

    void lend_end() {
        lp__vacancy_open(&vacancies, -1);
        lp__vacancy_watch(&vacancies, -1);
    }

    bool lend_try_end() {
        if (!lp__vacancy_fill(&vacancies))
            return false;
        lp__vacancy_watch(&vacancies, -1);
        return true;
    }

    void park_spare() {
        summoning.lock();
        spares--;
        lp__vacancy_remove_spare(&vacancies);
        summoning.unlock();
        check_queues();
    }

    void park_rescuer() {
        summoning.lock();
        lp__vacancy_arm(&vacancies);
        summoning.unlock();
        check_queues();
    }

    /* For a constructor: so many threads are blocked, and spares have the places of some. */
    void start_with(int32_t blocked, uint32_t filled) {
        lp__store(&vacancies.watchers, blocked, LP_RELAXED);
        lp__store(&vacancies.count, blocked - (int32_t)filled, LP_RELAXED);
        lp__store(&vacancies.spares, spares = filled, LP_RELAXED);
    }

    /* Each thread that is still blocked is watching, and its place is either vacant or filled. */
    void expect_blocked(int32_t blocked) {
        EXPECT(lp__vacancy_spares(&vacancies) == spares);
        EXPECT(lp__vacancy_count(&vacancies) == blocked - (int32_t)spares);
        EXPECT(lp__load(&vacancies.watchers, LP_RELAXED) == blocked);
    }

    lp__vacancies vacancies;
    mutex summoning;
    LP_ATOMIC(uint32_t) jobs; /* stands for the queues */
    uint32_t limit = 2, spares = 0, summonses = 0, rescuers = 0;
};

/* With another thread blocked already, the adder gets as far as the count. */
template <int32_t filled> struct blocking_thread : pool {
    blocking_thread() {
        start_with(filled, filled);
    }

    void thread(unsigned index) override {
        if (index == 0)
            push();
        else
            lend_begin();
    }

    void check() override {
        EXPECT(summonses == 1);
        expect_blocked(filled + 1);
    }
};
using first_to_block = blocking_thread<0>;
using second_to_block = blocking_thread<1>;
MODEL(first_to_block, 2, 3, 5);
MODEL(second_to_block, 2, 3, 5);

/* The only spare finds nothing and leaves. What it gives back is either the only vacancy, or the
 * only room under the limit. */
template <int32_t blocked, uint32_t most> struct leaving_spare : pool {
    leaving_spare() {
        limit = most;
        start_with(blocked, 1);
    }

    void thread(unsigned index) override {
        if (index == 0)
            push();
        else
            park_spare();
    }

    void check() override {
        EXPECT(summonses == 1);
        expect_blocked(blocked);
    }
};
using spare_frees_a_place = leaving_spare<1, 2>;
using spare_frees_the_limit = leaving_spare<2, 1>;
MODEL(spare_frees_a_place, 2, 3, 5);
MODEL(spare_frees_the_limit, 2, 3, 5);

template <int32_t blocked, uint32_t most> struct two_adders : pool {
    two_adders() {
        limit = most;
        start_with(blocked, 0);
    }

    void thread(unsigned /*index*/) override {
        push();
    }

    void check() override {
        EXPECT(summonses == 1);
        expect_blocked(blocked);
    }
};
using one_place = two_adders<1, 2>;
using limit_of_one = two_adders<2, 1>;
MODEL(one_place, 2, 3, 5);
MODEL(limit_of_one, 2, 3, 5);

/* One thread takes its place back, even from a spare, while another lends its own. */
struct place_changes_hands : pool {
    place_changes_hands() {
        start_with(1, 0);
    }

    void thread(unsigned index) override {
        if (index == 0)
            push();
        else if (index == 1)
            lend_end();
        else
            lend_begin();
    }

    void check() override {
        EXPECT(summonses >= 1);
        expect_blocked(1);
    }
};
MODEL(place_changes_hands, 3, 2, 4);

/* A waiter joins a loop only if its place is still vacant. */
struct waiter_or_spare : pool {
    waiter_or_spare() {
        start_with(1, 0);
    }

    void thread(unsigned index) override {
        if (index == 0)
            push();
        else
            has_joined = lend_try_end();
    }

    void check() override {
        EXPECT(summonses + has_joined == 1);
        expect_blocked(!has_joined);
    }

    bool has_joined = false;
};
MODEL(waiter_or_spare, 2, 3, 5);

/* A blocked thread whose place is filled lets the adder get as far as the rescue. */
template <int32_t filled> struct leaving_rescuer : pool {
    leaving_rescuer() {
        start_with(filled, filled);
    }

    void thread(unsigned index) override {
        if (index == 0)
            push();
        else
            park_rescuer();
    }

    void check() override {
        EXPECT(rescuers == 1 && !lp__vacancy_is_armed(&vacancies));
        expect_blocked(filled);
    }
};
using rescue_is_armed = leaving_rescuer<0>;
using armed_while_watched = leaving_rescuer<1>;
MODEL(rescue_is_armed, 2, 3, 5);
MODEL(armed_while_watched, 2, 3, 5);

} // namespace
