#include "cuda/driver/error.h"

#include "base/alloc.h"
#include "base/os/loader.h"

#include <pool/cuda.h>

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* A key rather than a thread-local variable, since the text must be freed when its thread ends. */
static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t key;
static bool have_key;

static const lp__cuda_error no_memory = {.text = "there was no memory to keep the reason"};

static void free_error(void *error) {
    if (error != &no_memory)
        lp__free(error);
}

static void create_key(void) {
    have_key = pthread_key_create(&key, free_error) == 0;
}

static lp__cuda_error *current(void) {
    lp__loader_prepare(); /* the key's destructor must stay mapped */
    pthread_once(&key_once, create_key);
    return have_key ? pthread_getspecific(key) : NULL;
}

/* The text follows the struct. */
static lp__cuda_error *new_error(unsigned code, size_t length) {
    lp__cuda_error *error = lp__alloc(sizeof *error + length + 1);
    if (error)
        *error = (lp__cuda_error){.code = code, .text = (char *)(error + 1)};
    return error;
}

int lp__cuda_fail(int status, unsigned code, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    lp__cuda_error *error = length < 0 ? NULL : new_error(code, (size_t)length);
    if (error) {
        va_start(args, format);
        (void)vsnprintf((char *)(error + 1), (size_t)length + 1, format, args);
        va_end(args);
    }
    /* The arguments may point into the old text, so that goes last. */
    lp__cuda_error *old = current();
    bool kept = have_key && pthread_setspecific(key, error ? error : &no_memory) == 0;
    free_error(kept ? old : error);
    return status;
}

const char *lp_cuda_error(int *code) {
    const lp__cuda_error *error = current();
    if (code)
        *code = error ? (int)error->code : 0;
    return error ? error->text : "";
}

bool lp__cuda_failed_with(unsigned code) {
    const lp__cuda_error *error = current();
    return error && error->code == code;
}

static lp__cuda_error *copy_error(int code, const char *text, bool is_users) {
    size_t length = strlen(text);
    lp__cuda_error *copy = new_error((unsigned)code, length);
    if (copy) {
        memcpy(copy + 1, text, length + 1);
        copy->is_users = is_users;
    }
    return copy;
}

lp__cuda_error *lp__cuda_copy_error(void) {
    int code;
    const char *text = lp_cuda_error(&code);
    return copy_error(code, text, false);
}

lp__cuda_error *lp__cuda_users_error(int code, const char *text) {
    return copy_error(code, text, true);
}
