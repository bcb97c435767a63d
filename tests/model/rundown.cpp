/* A user sees the object as it was opened, and nobody is inside after a close. The steps follow
 * src/trace/recording.c. */
#include "queue/rundown.h"

namespace {

/* Thread 0 opens and closes it, and the others use it. */
template <int openings> struct recording : model::scenario {
    recording() {
        lp__store(&users.word, 0, LP_RELAXED);
    }

    void use(unsigned user) {
        if (!lp__rundown_enter(&users))
            return;
        EXPECT(is_usable && generation == opened);
        inside++;
        records[user] = 1;
        written++;
        lp__rundown_leave(&users);
        inside--;
        model::wake_all(&users.word);
    }

    void open() {
        generation = ++opened;
        is_usable = true;
        lp__rundown_open(&users);
    }

    /* The real caller yields where this one sleeps. */
    void close() {
        while (!lp__rundown_close(&users))
            if (uint64_t word = lp__load(&users.word, LP_RELAXED))
                model::sleep_while(&users.word, word);
        is_usable = false;
        EXPECT(inside == 0 && records[0] + records[1] == written);
    }

    void thread(unsigned index) override {
        if (index > 0)
            return use(index - 1);
        for (int i = 0; i < openings; i++) {
            open();
            close();
        }
    }

    lp__rundown users;
    LP_PLAIN(int) generation, records[2];
    int opened = 0, inside = 0, written = 0;
    bool is_usable = false;
};

/* A user that is held before its CAS may find the same word in the next opening. */
using reopened = recording<2>;
using two_users = recording<1>;
MODEL(reopened, 2, model::exhaustive, model::exhaustive);
MODEL(two_users, 3, 3, model::exhaustive);

} // namespace
