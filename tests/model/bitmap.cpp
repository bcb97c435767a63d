/* An index has one holder at a time, each ordered after the last, and as many indices as takers are
 * enough. The steps follow src/pool/local.c and src/pool/loop/loop_slot.c. */
#include "model/checker/checker.h"

#include "queue/bitmap.h"

namespace {

template <int count, int rounds> struct takers : model::scenario {
    takers() {
        lp__store(&map.taken, 0, LP_RELAXED);
        for (auto &cell : scratch)
            cell = 0;
    }

    void thread(unsigned) override {
        for (int round = 0; round < rounds; round++) {
            int index = lp__bitmap_take(&map, count);
            EXPECT(index >= 0 && index < count && !is_held[index]);
            is_held[index] = true;
            scratch[index] = scratch[index] + 1;
            is_held[index] = false;
            lp__bitmap_release(&map, index);
        }
    }

    void check() override {
        EXPECT(lp__load(&map.taken, LP_RELAXED) == 0);
    }

    lp__bitmap map;
    LP_PLAIN(int) scratch[count];
    bool is_held[count] = {};
};

using two_takers = takers<2, 2>;
using three_takers = takers<3, 1>;
MODEL(two_takers, 2, model::exhaustive, model::exhaustive);
MODEL(three_takers, 3, 3, model::exhaustive);

} // namespace
