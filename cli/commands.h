/* commands.h: the tables of commands. Each ends with { 0 }, and is listed in commands.c. */
#pragma once

#include "cli/cli.h"

extern const struct cli_command local_commands[];
extern const struct cli_command init_commands[];
extern const struct cli_command status_commands[];
extern const struct cli_command volume_commands[];
extern const struct cli_command export_commands[];
extern const struct cli_command snapshot_commands[];
extern const struct cli_command schedule_commands[];
extern const struct cli_command clone_commands[];
extern const struct cli_command versions_commands[];
extern const struct cli_command ds_commands[];
extern const struct cli_command ds_config_commands[];
extern const struct cli_command duty_commands[];
extern const struct cli_command objective_commands[];
extern const struct cli_command settings_commands[];
extern const struct cli_command wait_commands[];
extern const struct cli_command scrub_commands[];
extern const struct cli_command import_commands[];
extern const struct cli_command member_commands[];
extern const struct cli_command token_commands[];
extern const struct cli_command cert_commands[];
extern const struct cli_command inspect_commands[];
extern const struct cli_command fs_commands[];
extern const struct cli_command fsck_commands[];
extern const struct cli_command doctor_commands[];
extern const struct cli_command upgrade_commands[];
extern const struct cli_command backup_commands[];
extern const struct cli_command replicate_commands[];
extern const struct cli_command drill_commands[];
extern const struct cli_command bench_commands[];
extern const struct cli_command engine_commands[];
