#include <pool/pool.h>

static int fill(void *squares, size_t begin, size_t end) {
    for (size_t i = begin; i < end; i++)
        ((size_t *)squares)[i] = i * i;
    return 0;
}

int main(void) {
    static size_t squares[1000];
    return lp_for(NULL, 1000, fill, squares, NULL) != 0 || squares[999] != 998001;
}
