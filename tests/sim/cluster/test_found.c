/* What random runs have found, as scripts: a seed repeats only with the same code. */
#include "tests/sim/cluster/scene.h"

/* Its layout of the mirrored first segment is recalled before it gets one of the next. If it left
 * the first write unsynced, it would send that again after each fence, and never get further. */
static void a_writer_that_misses_recalls_gets_past_its_first_segment(void)
{
	struct user *deaf = user_new(
		(struct client_options){ .implementation = "unknown", .ignore_recalls = true });
	struct open_file file = file_open(deaf, "file");
	DO(deaf, client_write, file.file, 0, slice_of_text("first"));
	file_put(file, 2 * MIB, "third");
	assert_file_holds(file, 0, slice_of_text("first"));
	file_close(file);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENE(a_writer_that_misses_recalls_gets_past_its_first_segment),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
