/* doctor.c: `pontoon doctor`, and its findings. */
#include "cli/doctor.h"

#include <stdarg.h>
#include <stdio.h>

#include "cli/commands.h"

#define TEXT_SIZE 2048
#define FILE_LIMIT_MS 5000

static const char *const severity_names[] = { "ok", "warning", "problem" };

json_t *doctor_text(const char *text)
{
	char *copy = text_copy(text);
	json_t *as_it_is = json_string(text);
	for (unsigned char *c = (unsigned char *)copy; *c; c++)
		if (*c < ' ' || *c == 0x7f || (*c > 0x7f && !as_it_is))
			*c = '?';
	json_t *safe = json_string(copy);
	json_decref(as_it_is);
	free(copy);
	return safe;
}

static PRINTF_LIKE(1, 0) json_t *format_text(const char *format, va_list args)
{
	char text[TEXT_SIZE];
	(void)vsnprintf(text, sizeof(text), format, args);
	return doctor_text(text);
}

void doctor_find(struct doctor *doctor, enum severity severity, const char *check,
		 const char *subject, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	/* clang-format off */
	json_array_append_new(doctor->findings, json_pack("{s:s, s:s, s:o, s:o, s:n}",
		"severity", severity_names[severity],
		"check", check,
		"subject", doctor_text(subject),
		"text", format_text(format, args),
		"cure"));
	/* clang-format on */
	va_end(args);
}

void doctor_cure(struct doctor *doctor, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	json_object_set_new(json_array_get(doctor->findings, json_array_size(doctor->findings) - 1),
			    "cure", format_text(format, args));
	va_end(args);
}

static bool has_severity(const json_t *finding, enum severity severity)
{
	return strcmp(field_text(finding, "severity"), severity_names[severity]) == 0;
}

/* The worst come last, where a terminal leaves them in sight. */
static void print_findings(const json_t *findings)
{
	static const char *const marks[] = { "ok", "Warning", "PROBLEM" };
	size_t i;
	json_t *finding;
	for (enum severity severity = SEVERITY_OK; severity <= SEVERITY_PROBLEM; severity++) {
		json_array_foreach(findings, i, finding) {
			if (!has_severity(finding, severity))
				continue;
			printf("%-8s %s\n", marks[severity], field_text(finding, "text"));
			if (field_text(finding, "cure")[0])
				printf("%-8s Cure: %s\n", "", field_text(finding, "cure"));
		}
	}
}

static size_t report(const struct doctor *doctor)
{
	size_t i, problems = 0;
	json_t *finding;
	json_array_foreach(doctor->findings, i, finding)
		problems += has_severity(finding, SEVERITY_PROBLEM);
	if (doctor->cli->json) {
		json_t *whole =
			json_pack("{s:b, s:O}", "ok", !problems, "findings", doctor->findings);
		cli_print_json(whole);
		json_decref(whole);
	} else {
		print_findings(doctor->findings);
	}
	(void)fflush(stdout);
	return problems;
}

static pt_err run_doctor(struct cli *cli, struct error *error)
{
	const char *mount = cli_value(cli, "mount"), *bundle = cli_value(cli, "bundle");
	if ((mount && !mount[0]) || (bundle && !bundle[0]))
		return cli_misuse(cli, error, "the path is empty");
	struct doctor doctor = { .cli = cli,
				 .file_limit_ms = MIN(cli->timeout_ms, FILE_LIMIT_MS),
				 .findings = json_array(),
				 .facts = json_object() };
	if (mount)
		doctor_check_mount(&doctor, mount);
	doctor_check_cluster(&doctor);
	if (doctor.status) {
		doctor_check_nodes(&doctor);
		doctor_check_network(&doctor);
	}
	cli_progress_end();
	size_t problems = report(&doctor);
	pt_err err = bundle ? doctor_write_bundle(&doctor, bundle, error) : PT_OK;
	if (bundle && err == PT_OK && !cli->json)
		printf("Wrote %s. It has no token or key, but names hosts, volumes and files.\n",
		       bundle);
	if (err == PT_OK && problems)
		err = error_set(error, PT_ERR_BUSY, "found %zu problem%s", problems,
				problems == 1 ? "" : "s");
	json_decref(doctor.findings);
	json_decref(doctor.facts);
	return err;
}

static const struct cli_flag doctor_flags[] = {
	{ "mount", "DIR", "also check this mount of the cluster", 0 },
	{ "bundle", "FILE", "save the findings and the cluster's state, without secrets", 0 },
	{ 0 },
};

const struct cli_command doctor_commands[] = {
	{
		.name = "doctor",
		.summary = "Look for what is wrong, and say how to cure it",
		.details = "It checks the quorum, each node's disk and clock, the way from this "
			   "host to\n"
			   "each data server, and clients that send data through the leader. It "
			   "changes\n"
			   "nothing, never waits on a mount that hangs, and exits 1 on a problem.",
		.example = "pontoon doctor\npontoon doctor --mount /mnt --bundle /tmp/pontoon.json",
		.flags = doctor_flags,
		.run = run_doctor,
	},
	{ 0 },
};
