#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/metrics.h"
#include "mds/ops/detours.h"
#include "mds/ops/reports.h"
#include "raft/log_timing.h"
#include "rpc/codec.h"
#include "rpc/nfs4.h"

#define CLIENT 7
#define SERVER 9
#define LEADING_SINCE_MS 1000000

static void assert_has(struct buf *out, const char *text)
{
	assert_non_null(memmem(out->data, out->len, text, strlen(text)));
}

static void metrics_keep_their_units_and_escape_their_labels(UNUSED void **state)
{
	struct buf out = { 0 };
	struct metrics m = { .out = &out };
	struct histogram histogram = { 0 };
	metrics_single(&m, "large_total", UINT64_MAX, "Help");
	metrics_begin(&m, "age_seconds", "name", "Help");
	metrics_put(&m, "a\"b\\c\n\xff", 10000500);
	metrics_put(&m, "whole", 10000000);
	histogram_add(&histogram, 100);
	histogram_add(&histogram, 101);
	histogram_add(&histogram, 60000000);
	metrics_begin_histogram(&m, "wait_seconds", NULL, "Help");
	metrics_put_histogram(&m, NULL, &histogram);

	assert_has(&out, "# TYPE large_total counter\nlarge_total 18446744073709551615\n");
	assert_has(&out, " gauge\nage_seconds{name=\"a\\\"b\\\\c??\"} 10.0005\n");
	assert_has(&out, "{name=\"whole\"} 10\n");
	assert_has(&out, "{le=\"0.0001\"} 1\nwait_seconds_bucket{le=\"0.00025\"} 2\n");
	assert_has(&out, "{le=\"10\"} 2\nwait_seconds_bucket{le=\"+Inf\"} 3\n"
			 "wait_seconds_sum 60.000201\nwait_seconds_count 3\n");
	buf_free(&out);
}

static void a_disk_is_judged_by_most_of_its_latest_writes(UNUSED void **state)
{
	struct log_timing timing = { 0 };
	assert_int_equal(log_timing_typical_us(&timing), 0);
	for (size_t i = 0; i < 100; i++)
		log_timing_add(&timing, 500);
	for (size_t i = 0; i <= LOG_TIMING_RECENT / 2; i++) {
		assert_int_equal(log_timing_typical_us(&timing), 500);
		log_timing_add(&timing, 90000);
	}
	assert_int_equal(log_timing_typical_us(&timing), 90000);
}

/* One error and two reports, as the RFC has them or as Linux sends them. */
static struct buf return_body(char *netid, bool wrapped)
{
	struct buf body = { 0 };
	device_error4 error = { .de_status = NFS4ERR_NXIO };
	ff_layoutupdate4 update = {
		.ffl_addr = { netid, "10.0.0.1.8.1" },
		.ffl_fhandle = { 5, "fh-01" },
		.ffl_read = { 1, 2, 3, 4, 5, { 6, 7 }, { 8, 9000 } },
		.ffl_write = { 11, 12, 13, 14, 15, { 16, 17 }, { 18, 19000 } },
		.ffl_duration = { 2, 500000000 },
	};
	buf_put_u32(&body, 1);
	XDR_PUT(&body, ff_ioerr4, (&(ff_ioerr4){ .ffie_errors = { 1, &error } }));
	buf_put_u32(&body, 2);
	for (size_t i = 0; i < 2; i++) {
		struct buf inner = { 0 };
		XDR_PUT(&inner, ff_layoutupdate4, &update);
		buf_put(&body, (uint8_t[64]){ 0 }, 64);
		buf_put(&body, "0123456789abcdef", 16);
		if (wrapped) {
			buf_put_u32(&body, LAYOUT4_FLEX_FILES);
			buf_put_u32(&body, inner.len);
		}
		buf_put(&body, inner.data, inner.len);
		buf_free(&inner);
	}
	return body;
}

static void both_forms_of_a_returned_layouts_figures_are_read(UNUSED void **state)
{
	for (unsigned form = 0; form < 4; form++) {
		struct buf body = return_body(form & 1 ? "tcp6" : "tcp", form & 2);
		struct iostats stats[3];
		assert_int_equal(iostats_read_return(buf_slice(&body), stats, 1), 1);
		assert_int_equal(iostats_read_return(buf_slice(&body), stats, 3), 2);
		assert_true(slice_equal(stats[1].device, slice_of_text("0123456789abcdef")));
		assert_true(slice_equal(stats[1].handle, slice_of_text("fh-01")));
		assert_memory_equal(&stats[1].read, (&(struct io_totals){ 3, 4, 8000009 }),
				    sizeof(struct io_totals));
		assert_memory_equal(&stats[1].write, (&(struct io_totals){ 13, 14, 18000019 }),
				    sizeof(struct io_totals));
		assert_int_equal(stats[1].age_ms, 2500);
		for (size_t len = 0; len < body.len; len++)
			assert_true(iostats_read_return(slice_of(body.data, len), stats, 3) < 2);
		buf_free(&body);
	}
}

/* Returns how much the report added. Times count from the start of the leader's term. */
static uint64_t report(struct reports *reports, uint64_t file, uint64_t bytes, uint64_t began_ms,
		       uint64_t now_ms, bool is_last)
{
	uint64_t before = reports->total.write.bytes;
	struct iostats stats = { .handle = MAP_KEY(file),
				 .write.bytes = bytes,
				 .age_ms = now_ms - began_ms };
	reports_take(reports, CLIENT, SERVER, &stats, is_last, LEADING_SINCE_MS + now_ms);
	assert_int_equal(reports_of_server(reports, SERVER)->write.bytes,
			 reports->total.write.bytes);
	return reports->total.write.bytes - before;
}

static void running_totals_are_counted_once(UNUSED void **state)
{
	struct reports reports = { 0 };
	reports_forget_files(&reports, LEADING_SINCE_MS);
	assert_int_equal(report(&reports, 1, 100, 10, 60000, false), 100);
	assert_int_equal(report(&reports, 2, 30, 10, 60000, false), 30);
	assert_int_equal(report(&reports, 1, 150, 10, 120000, false), 50);
	assert_int_equal(report(&reports, 1, 160, 10, 130000, true), 10);
	assert_int_equal(map_count(&reports.files), 1);
	/* The client has begun again, whether it said so or not. */
	assert_int_equal(report(&reports, 1, 500, 140000, 150000, true), 500);
	assert_int_equal(report(&reports, 2, 40, 140000, 150000, false), 40);
	assert_int_equal(report(&reports, 2, 5, 140000, 210000, false), 5);
	reports_free(&reports);
}

static void what_an_earlier_leader_may_have_counted_is_not(UNUSED void **state)
{
	struct reports reports = { 0 };
	reports_forget_files(&reports, LEADING_SINCE_MS + 1000);
	assert_int_equal(report(&reports, 1, 100, 10, 60000, false), 0);
	assert_int_equal(report(&reports, 1, 150, 10, 120000, false), 50);
	reports_free(&reports);
}

static void files_beyond_the_bound_are_forgotten_and_not_counted_again(UNUSED void **state)
{
	struct reports reports = { 0 };
	reports_forget_files(&reports, LEADING_SINCE_MS);
	for (uint64_t file = 0; file <= REPORTS_MAX_FILES; file++)
		assert_int_equal(report(&reports, file, 100, 10, 60000, false), 100);
	assert_int_equal(map_count(&reports.files), REPORTS_MAX_FILES);
	assert_int_equal(report(&reports, 0, 100, 10, 120000, false), 0);
	reports_free(&reports);
}

static size_t count_fallbacks(const struct detours *detours, uint64_t now_ms)
{
	struct detours position = *detours;
	struct detour detour;
	size_t count = 0;
	while (detours_next(&position, now_ms, &detour))
		count += detour_is_fallback(&detour);
	return count;
}

static void only_much_data_without_layouts_is_a_fallback(UNUSED void **state)
{
	static const struct {
		struct detour_figures figures;
		size_t fallbacks;
	} cases[] = {
		{ { .bytes = MIB }, 0 },
		{ { .bytes = 64 * MIB }, 1 },
		{ { .bytes = 64 * MIB, .layouts = 1024 }, 0 },
		{ { .bytes = 64 * MIB, .layouts = 1024, .unreachable = SERVER }, 1 },
		{ { .unreachable = SERVER }, 0 },
	};
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		struct detours detours = { 0 };
		detours_note(&detours, CLIENT, cases[i].figures, DETOUR_PERIOD_MS - 1);
		assert_int_equal(count_fallbacks(&detours, 2 * DETOUR_PERIOD_MS - 1),
				 cases[i].fallbacks);
		assert_int_equal(count_fallbacks(&detours, 2 * DETOUR_PERIOD_MS), 0);
		detours_clear(&detours);
	}
}

static void detours_are_bounded_and_layouts_start_none(UNUSED void **state)
{
	struct detours detours = { 0 };
	detours_note(&detours, CLIENT, (struct detour_figures){ .layouts = 1 }, 0);
	assert_int_equal(map_count(&detours.clients), 0);
	for (uint64_t client = 0; client < DETOURS_MAX_CLIENTS + 10; client++)
		detours_note(&detours, client, (struct detour_figures){ .bytes = GIB }, 0);
	assert_int_equal(count_fallbacks(&detours, 0), DETOURS_MAX_CLIENTS);
	detours_clear(&detours);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(metrics_keep_their_units_and_escape_their_labels),
		cmocka_unit_test(a_disk_is_judged_by_most_of_its_latest_writes),
		cmocka_unit_test(both_forms_of_a_returned_layouts_figures_are_read),
		cmocka_unit_test(running_totals_are_counted_once),
		cmocka_unit_test(what_an_earlier_leader_may_have_counted_is_not),
		cmocka_unit_test(files_beyond_the_bound_are_forgotten_and_not_counted_again),
		cmocka_unit_test(only_much_data_without_layouts_is_a_fallback),
		cmocka_unit_test(detours_are_bounded_and_layouts_start_none),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
