/* A Check fixture that runs each test in an empty working folder of its own. */
#ifndef TESTS_SUPPORT_SCRATCH_H
#define TESTS_SUPPORT_SCRATCH_H

void enter_scratch_folder(void);
void remove_scratch_folder(void);

#endif
