/* Each test program defines test_suite(); main.c runs it, one process a test. */
#ifndef TESTS_SUPPORT_SUITE_H
#define TESTS_SUPPORT_SUITE_H

#include <check.h>

#ifdef __cplusplus
extern "C" {
#endif

Suite *test_suite(void);

#ifdef __cplusplus
}
#endif

#endif
