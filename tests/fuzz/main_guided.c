/* main_guided.c: a target under libFuzzer. `--seeds=DIR` first writes the seeds into that folder.
 */
#include <limits.h>
#include <stdio.h>

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t len, size_t max_len, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t len, size_t max_len);

static void write_seeds(const char *dir)
{
	for (size_t i = 0; i < seed_count(); i++) {
		char path[PATH_MAX];
		text_format(path, sizeof(path), "%s/seed-%zu", dir, i);
		FILE *file = fopen(path, "we");
		if (!file || fwrite(seed_at(i).data, seed_at(i).len, 1, file) != 1 || fclose(file))
			fatal("cannot write %s", path);
	}
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	static const char flag[] = "--seeds=";
	fuzz_set_up();
	for (int i = 1; i < *argc; i++)
		if (strncmp((*argv)[i], flag, strlen(flag)) == 0)
			write_seeds((*argv)[i] + strlen(flag));
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	fuzz_run_bytes(slice_of(data, len));
	return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t len, size_t max_len, unsigned seed)
{
	bool batch = &fuzz_wants_batches && fuzz_wants_batches && seed % 8 != 0;
	return (batch ? fuzz_mutate_batch : fuzz_mutate)(data, len, max_len, seed,
							 LLVMFuzzerMutate);
}
