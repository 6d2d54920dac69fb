/* stored.h: the three kinds of stored data that fuzz_stored reads. The first part's kind picks one.
 */
#pragma once

#include "tests/fuzz/fuzz.h"

enum stored_form { STORED_LOG, STORED_ENTRIES, STORED_ROWS, STORED_FORMS };

bool log_run(const struct input *input);
void log_add_seeds(void);
bool rows_run(const struct input *input);
void rows_add_seeds(void);
