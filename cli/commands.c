/* commands.c: the list of all commands. */
#include "cli/commands.h"

#include "cli/frame.h"

static const struct cli_command *const tables[] = {
	local_commands,	    init_commands,	status_commands,    fs_commands,
	volume_commands,    snapshot_commands,	schedule_commands,  clone_commands,
	versions_commands,  ds_commands,	ds_config_commands, duty_commands,
	objective_commands, wait_commands,	scrub_commands,	    settings_commands,
	engine_commands,    member_commands,	inspect_commands,   fsck_commands,
	doctor_commands,    drill_commands,	bench_commands,	    export_commands,
	upgrade_commands,   backup_commands,	token_commands,	    cert_commands,
	import_commands,    replicate_commands,
};

const struct cli_command *command_at(size_t index)
{
	for (size_t i = 0; i < ARRAY_LEN(tables); i++)
		for (const struct cli_command *command = tables[i]; command->name; command++)
			if (index-- == 0)
				return command;
	return NULL;
}

bool command_is_under(const struct cli_command *command, const char *words)
{
	size_t len = strlen(words);
	return len == 0 || (strncmp(command->name, words, len) == 0 &&
			    (command->name[len] == ' ' || command->name[len] == '\0'));
}
