/* Tests the checker itself: the faults that it must report, and the ones that it is known to miss.
 * If a newer Relacy starts to see one of those, docs/verification.md is out of date. */
#include "model/checker/futex.h"

namespace {

struct two_words : model::scenario {
    two_words() {
        for (auto &word : words)
            lp__store(&word, 0, LP_RELAXED);
    }

    LP_ATOMIC(uint32_t) words[2];
    LP_PLAIN(int) data;
    uint32_t seen[2] = {};
};

/* ---- What must be reported ---- */

template <model::order store, model::order load> struct message : two_words {
    void thread(unsigned index) override {
        if (index == 0) {
            data = 1;
            lp__store(&words[0], 1, store);
        } else if (lp__load(&words[0], load)) {
            EXPECT(data == 1);
        }
    }
};
using sound_message = message<LP_RELEASE, LP_ACQUIRE>;
using message_without_release = message<LP_RELAXED, LP_ACQUIRE>;
using message_without_acquire = message<LP_RELEASE, LP_RELAXED>;
MODEL(sound_message, 2, model::exhaustive, model::exhaustive);
MODEL_FAILS(message_without_release, 2, model::exhaustive, model::exhaustive, "data race");
MODEL_FAILS(message_without_acquire, 2, model::exhaustive, model::exhaustive, "data race");

template <model::order write, model::order load> struct handshake : two_words {
    void thread(unsigned index) override {
        lp__fetch_add(&words[index], 1, write);
        seen[index] = lp__load(&words[1 - index], load);
    }

    void check() override {
        EXPECT(seen[0] || seen[1]);
    }
};
using sound_handshake = handshake<LP_SEQ_CST, LP_SEQ_CST>;
using handshake_weak_write = handshake<LP_ACQ_REL, LP_SEQ_CST>;
using handshake_weak_read = handshake<LP_SEQ_CST, LP_ACQUIRE>;
MODEL(sound_handshake, 2, model::exhaustive, model::exhaustive);
MODEL_FAILS(handshake_weak_write, 2, model::exhaustive, model::exhaustive, "seen");
MODEL_FAILS(handshake_weak_read, 2, model::exhaustive, model::exhaustive, "seen");

/* Even x86 does this: the store is still in its buffer when the other thread's exchange runs. */
struct load_overtakes_release : two_words {
    void thread(unsigned index) override {
        lp__store(&words[index], 1, index == 0 ? LP_RELEASE : LP_SEQ_CST);
        seen[index] =
            index == 0 ? lp__load(&words[1], LP_SEQ_CST) : lp__exchange(&words[0], 2, LP_SEQ_CST);
    }

    void check() override {
        EXPECT(seen[0] || seen[1]);
    }
};
MODEL_FAILS(load_overtakes_release, 2, model::exhaustive, model::exhaustive, "seen");

struct cas_fails_on_stale_value : two_words {
    void thread(unsigned index) override {
        uint32_t expected = 1;
        if (index == 0) {
            lp__store(&words[0], 1, LP_RELAXED);
            lp__store(&words[1], 1, LP_RELAXED);
        } else if (lp__load(&words[1], LP_RELAXED)) {
            EXPECT(lp__cas(&words[0], &expected, 2, LP_RELAXED, LP_RELAXED));
        }
    }
};
MODEL_FAILS(cas_fails_on_stale_value, 2, model::exhaustive, model::exhaustive, "expected");

struct futex_orders_nothing : two_words {
    void thread(unsigned index) override {
        if (index == 0) {
            seen[0] = 1;
            lp__futex_wait(&words[0], 0, LP_FOREVER);
            if (seen[1])
                EXPECT(data == 1);
        } else if (seen[0]) {
            data = 1;
            seen[1] = 1;
            lp__futex_wake_all(&words[0]);
        }
    }

    bool may_end_asleep() override {
        return true;
    }
};
MODEL_FAILS(futex_orders_nothing, 2, model::exhaustive, model::exhaustive, "data race");

struct lost_wake_up : two_words {
    void thread(unsigned index) override {
        if (index == 0)
            lp__futex_wait(&words[0], 0, LP_FOREVER);
        else
            lp__futex_wake_all(&words[0]);
    }
};
MODEL_FAILS(lost_wake_up, 2, model::exhaustive, model::exhaustive, "deadlock");

struct free_without_acquire : two_words {
    void thread(unsigned index) override {
        if (index == 0)
            lp__store(&words[0], 1, LP_RELEASE);
        else if (lp__load(&words[0], LP_RELAXED))
            model::destroy(words, sizeof words);
    }
};
MODEL_FAILS(free_without_acquire, 2, model::exhaustive, model::exhaustive, "race with a free");

/* ---- What C11 allows, and Relacy never does ---- */

/* A load never reads from a store that runs later. */
struct misses_load_buffering : two_words {
    void thread(unsigned index) override {
        seen[index] = lp__load(&words[index], LP_RELAXED);
        lp__store(&words[1 - index], 1, LP_RELAXED);
    }

    void check() override {
        EXPECT(!seen[0] || !seen[1]);
    }
};
MODEL(misses_load_buffering, 2, model::exhaustive, model::exhaustive);

/* Writes to a word take effect in the order in which they run. */
struct misses_reordered_writes : two_words {
    void thread(unsigned index) override {
        lp__store(&words[index], 1, LP_RELAXED);
        lp__store(&words[1 - index], 2, LP_RELAXED);
    }

    void check() override {
        EXPECT(lp__load(&words[0], LP_RELAXED) == 2 || lp__load(&words[1], LP_RELAXED) == 2);
    }
};
MODEL(misses_reordered_writes, 2, model::exhaustive, model::exhaustive);

/* So a read-modify-write reads the newest value, and is as good as seq_cst for a handshake's look.
 */
struct misses_weak_exchange : two_words {
    void thread(unsigned index) override {
        lp__store(&words[index], 1, LP_RELAXED);
        seen[index] = lp__exchange(&words[1 - index], 2, LP_RELAXED);
    }

    void check() override {
        EXPECT(seen[0] || seen[1]);
    }
};
MODEL(misses_weak_exchange, 2, model::exhaustive, model::exhaustive);

/* The seq_cst order is the order of the run, even where nothing ties the two together. */
struct misses_late_seq_cst : two_words {
    void thread(unsigned index) override {
        if (index == 0) {
            lp__store(&words[0], 1, LP_SEQ_CST);
            lp__store(&words[1], 1, LP_RELAXED);
        } else if (lp__load(&words[1], LP_RELAXED)) {
            EXPECT(lp__load(&words[0], LP_SEQ_CST) == 1);
        }
    }
};
MODEL(misses_late_seq_cst, 2, model::exhaustive, model::exhaustive);

/* A load goes back at most two stores. */
struct misses_very_stale_load : two_words {
    void thread(unsigned index) override {
        if (index == 0) {
            for (uint32_t value = 1; value <= 3; value++)
                lp__store(&words[0], value, LP_RELAXED);
            lp__store(&words[1], 1, LP_RELAXED);
        } else if (lp__load(&words[1], LP_RELAXED)) {
            EXPECT(lp__load(&words[0], LP_RELAXED) != 0);
        }
    }
};
MODEL(misses_very_stale_load, 2, model::exhaustive, model::exhaustive);

} // namespace
