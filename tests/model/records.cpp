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
        for (lp__size_class &size_class : classes)
            lp__class_init(&size_class, record_size);
    }

    record *get(lp__size_class *size_class) {
        void *memory = lp__record_get(size_class);
        if (!memory && lp__class_grow(size_class))
            memory = lp__record_get(size_class);
        EXPECT(memory && lp__block_of(memory)->size_class == size_class);
        auto *made = static_cast<record *>(memory);
        EXPECT(!is_held(made));
        is_held(made) = true;
        made->head = made->body = (uintptr_t)made;
        return made;
    }

    void put(lp__size_class *size_class, record *used) {
        EXPECT(used->head == (uintptr_t)used && used->body == (uintptr_t)used);
        is_held(used) = false;
        lp__record_put(size_class, used);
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
        for (lp__size_class &size_class : classes)
            while (size_class.fresh_count)
                get(&size_class);
        for (size_t i = 0; i < sizeof held; i++)
            if (held[i])
                put(no_size_class, reinterpret_cast<record *>(&blocks[0][0] + i * record_size));
        for (lp__size_class &size_class : classes)
            lp__class_flush(&size_class);
        for (lp__size_class &size_class : classes)
            lp__class_trim(&size_class);
        EXPECT(unmapped == mapped);
    }

    static inline heap *current;
    alignas(LP_BLOCK_SIZE) char blocks[most_blocks][LP_BLOCK_SIZE];
    bool held[most_blocks * LP_BLOCK_SIZE / record_size] = {};
    unsigned mapped = 0, unmapped = 0;
    lp__size_class classes[2], *owner = &classes[0], *other = &classes[1], *no_size_class = nullptr;
    record *first[most_records];
};

/* A thread with no size class frees records while their owner asks for more. */
struct remote_free : heap {
    remote_free() {
        get_first(3);
    }

    void thread(unsigned index) override {
        if (index == 0) {
            get(owner);
            get(owner);
        } else {
            put(no_size_class, first[0]);
            put(no_size_class, first[1]);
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
        lp__class_flush(other);
    }

    void thread(unsigned index) override {
        if (index == 0)
            put(owner, get(owner));
        else
            lp__class_trim(owner);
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
            lp__class_flush(owner);
            get(owner);
            get(owner);
        } else if (index == 1) {
            put(other, first[1]);
            put(other, first[2]);
            put(other, first[4]);
            lp__class_flush(other);
        } else {
            lp__class_trim(owner);
            lp__class_trim(owner);
        }
    }
};
MODEL(free_get_and_trim, 3, 2, 4);

/* The owner frees more than it may keep to itself, and has a record of another size class to send
 * home. */
struct overflowing_size_class : heap {
    overflowing_size_class() {
        get_first(6);
        first[6] = get(other);
    }

    void thread(unsigned index) override {
        if (index == 1) {
            lp__class_trim(owner);
            get(other);
            return;
        }
        for (unsigned i = 0; i < 7; i++)
            put(owner, first[i]);
        lp__class_flush(owner);
        get(owner);
    }
};
MODEL(overflowing_size_class, 2, 3, 6);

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
