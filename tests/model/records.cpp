/* A record has one holder at a time, each ordered after the last. No block is unmapped under one,
 * and every block is unmapped in the end. */
#define LP_BLOCK_SIZE ((size_t)256) /* a header and three records */
#define LP_BATCH_SIZE 1

#include "queue/records.c" // NOLINT(bugprone-suspicious-include): it needs these sizes

#include <cstring>

namespace {

constexpr size_t record_size = 64;
constexpr unsigned most_blocks = 4, most_records = 7;

/* Its first word is also the link of a free batch. */
struct record {
    LP_PLAIN(uintptr_t) head, body;
};

struct heap : model::scenario {
    heap() {
        current = this;
        for (lp__bin &bin : bins)
            lp__bin_init(&bin, record_size);
    }

    record *get(lp__bin *bin) {
        void *memory = lp__record_get(bin);
        if (!memory && lp__bin_grow(bin))
            memory = lp__record_get(bin);
        EXPECT(memory && lp__block_of(memory)->bin == bin);
        auto *made = static_cast<record *>(memory);
        EXPECT(!is_held(made));
        is_held(made) = true;
        made->head = made->body = (uintptr_t)made;
        return made;
    }

    void put(lp__bin *bin, record *used) {
        EXPECT(used->head == (uintptr_t)used && used->body == (uintptr_t)used);
        is_held(used) = false;
        lp__record_put(bin, used);
    }

    bool &is_held(record *any) {
        return held[((char *)any - &blocks[0][0]) / record_size];
    }

    /* Gives the owner a whole block's records, or several blocks'. */
    void get_first(unsigned count) {
        for (unsigned i = 0; i < count; i++)
            first[i] = get(owner);
    }

    void check() override {
        for (lp__bin &bin : bins)
            while (bin.fresh_count)
                get(&bin);
        for (size_t i = 0; i < sizeof held; i++)
            if (held[i])
                put(no_bin, reinterpret_cast<record *>(&blocks[0][0] + i * record_size));
        for (lp__bin &bin : bins)
            lp__bin_flush(&bin);
        for (lp__bin &bin : bins)
            lp__bin_trim(&bin);
        EXPECT(unmapped == mapped);
    }

    static inline heap *current;
    alignas(LP_BLOCK_SIZE) char blocks[most_blocks][LP_BLOCK_SIZE];
    bool held[most_blocks * LP_BLOCK_SIZE / record_size] = {};
    unsigned mapped = 0, unmapped = 0;
    lp__bin bins[2], *owner = &bins[0], *other = &bins[1], *no_bin = nullptr;
    record *first[most_records];
};

/* A thread with no bin frees records while their owner asks for more. */
struct remote_free : heap {
    remote_free() {
        get_first(3);
    }

    void thread(unsigned index) override {
        if (index == 0) {
            get(owner);
            get(owner);
        } else {
            put(no_bin, first[0]);
            put(no_bin, first[1]);
        }
    }
};
MODEL(remote_free, 2, model::exhaustive, model::exhaustive);

/* Either the owner gets a record of the free block, or the trimmer unmaps it. */
struct get_or_unmap : heap {
    get_or_unmap() {
        get_first(3);
        for (unsigned i = 0; i < 3; i++)
            put(other, first[i]);
        lp__bin_flush(other);
    }

    void thread(unsigned index) override {
        if (index == 0)
            put(owner, get(owner));
        else
            lp__bin_trim(owner);
    }
};
MODEL(get_or_unmap, 2, model::exhaustive, model::exhaustive);

/* Two blocks, each freed partly by its owner and partly by another thread, under a trimmer. */
struct free_get_and_trim : heap {
    free_get_and_trim() {
        get_first(6);
    }

    void thread(unsigned index) override {
        if (index == 0) {
            put(owner, first[0]);
            put(owner, first[3]);
            lp__bin_flush(owner);
            get(owner);
            get(owner);
        } else if (index == 1) {
            put(other, first[1]);
            put(other, first[2]);
            put(other, first[4]);
            lp__bin_flush(other);
        } else {
            lp__bin_trim(owner);
            lp__bin_trim(owner);
        }
    }
};
MODEL(free_get_and_trim, 3, 2, 4);

/* The owner frees more than it may keep to itself, and has a record of another bin to send home. */
struct overflowing_bin : heap {
    overflowing_bin() {
        get_first(6);
        first[6] = get(other);
    }

    void thread(unsigned index) override {
        if (index == 1) {
            lp__bin_trim(owner);
            get(other);
            return;
        }
        for (unsigned i = 0; i < 7; i++)
            put(owner, first[i]);
        lp__bin_flush(owner);
        get(owner);
    }
};
MODEL(overflowing_bin, 2, 3, 6);

} // namespace

void *lp__pages_map(size_t /*size*/) {
    EXPECT(heap::current->mapped < most_blocks);
    return heap::current->blocks[heap::current->mapped++];
}

void lp__pages_unmap(void *pages, size_t size) {
    for (size_t at = 0; at < size; at += record_size)
        EXPECT(!heap::current->is_held(reinterpret_cast<record *>((char *)pages + at)));
    model::destroy(pages, size);
    memset(pages, 0xdd, size); /* for the fields that the checker does not track */
    heap::current->unmapped++;
}
