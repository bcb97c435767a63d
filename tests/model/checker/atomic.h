/* The LP_MODEL_HEADER: what src/base/atomic.h defines, in terms of the checker. Each type has the
 * size of the one that it stands for. */
#ifndef MODEL_ATOMIC_H
#define MODEL_ATOMIC_H

#include "model/checker/checker.h"

namespace model {

/* The checker holds the values. */
template <typename T> struct atomic {
    using value = T;
    T unused;
};

template <typename T> using value_of = typename atomic<T>::value;

template <typename T> T load(const atomic<T> *word, order how, site where = site()) {
    return (T)load_word(word, how, where);
}

template <typename T>
void store(atomic<T> *word, value_of<T> value, order how, site where = site()) {
    store_word(word, (uint64_t)value, how, where);
}

template <change what, typename T>
T modify(atomic<T> *word, value_of<T> operand, order how, site where = site()) {
    return (T)change_word(word, sizeof *word, what, (uint64_t)operand, how, where);
}

template <typename T>
bool cas(atomic<T> *word, T *expected, value_of<T> desired, order success, order failure,
         site where = site()) {
    T wanted = *expected;
    *expected = (T)cas_word(word, (uint64_t)wanted, (uint64_t)desired, success, failure, where);
    return *expected == wanted;
}

/* A variable that is checked for data races. */
template <typename T> class plain {
  public:
    plain() = default;
    plain(const plain &) = delete;

    operator T() const {
        access_plain(this, false);
        return value;
    }

    plain &operator=(T next) {
        access_plain(this, true);
        value = next;
        return *this;
    }

    plain &operator=(const plain &other) {
        *this = (T)other;
        return *this;
    }

  private:
    T value = {};
};

} // namespace model

#define LP_ATOMIC(type) model::atomic<type>
#define LP_PLAIN(type) model::plain<type>

#define LP_RELAXED model::relaxed
#define LP_ACQUIRE model::acquire
#define LP_RELEASE model::release
#define LP_ACQ_REL model::acq_rel
#define LP_SEQ_CST model::seq_cst

#define lp__load model::load
#define lp__store model::store
#define lp__exchange model::modify<model::replace>
#define lp__fetch_add model::modify<model::add>
#define lp__fetch_sub model::modify<model::subtract>
#define lp__fetch_or model::modify<model::set_bits>
#define lp__fetch_and model::modify<model::keep_bits>
#define lp__cas model::cas

/* A thread can be held before any atomic operation. */
#define LP_PAUSE(point) ((void)0)

#endif
