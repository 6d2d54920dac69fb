/* Configuration files, and the small texts: units, addresses, URLs, and what others name. */
#include <sys/mman.h>
#include <unistd.h>

#include "cli/frame.h"
#include "common/config.h"
#include "dataplane/nfs3/link.h"
#include "dataplane/server/settings.h"
#include "layouts/merging.h"
#include "mds/blobs/blob.h"
#include "mds/blobs/marker.h"
#include "mds/config.h"
#include "tests/fuzz/fuzz.h"

enum kind { MDS_FILE, CLIENT_FILE, TEXT, DS_FILE, KINDS };

pt_err __wrap_engine_set_load(struct engine_set *set, const char *path, struct error *error);

/* An input must not choose a library to run. */
pt_err __wrap_engine_set_load(struct engine_set *set UNUSED, const char *path, struct error *error)
{
	return error_set(error, PT_ERR_IO, "cannot load %s", path);
}

static const char *file_of(struct slice bytes)
{
	static int fd;
	static char path[32];
	if (!fd)
		fd = memfd_create("conf", 0);
	INVARIANT(ftruncate(fd, 0) == 0 &&
		  pwrite(fd, bytes.data, bytes.len, 0) == (ssize_t)bytes.len);
	text_format(path, sizeof(path), "/proc/self/fd/%d", fd);
	return path;
}

static bool explained(pt_err err, const struct error *error)
{
	INVARIANT(err == PT_OK || error->message[0]);
	return err == PT_OK;
}

static bool load_mds_file(struct slice bytes)
{
	static struct mds_config config;
	struct error error = { 0 };
	if (!explained(mds_config_load(file_of(bytes), &config, &error), &error))
		return false;
	struct buf printed = { 0 };
	mds_config_describe_member(&config, &config.node.self, config.data_dir, true, &printed);
	buf_free(&printed);
	return explained(mds_config_check_secrets(&config, &error), &error);
}

static bool load_client_file(struct slice bytes)
{
	struct cli cli = { 0 };
	struct error error = { 0 };
	bool loaded = explained(cli_use_config(&cli, file_of(bytes), &error), &error);
	cli_disconnect(&cli);
	return loaded;
}

static bool load_ds_file(struct slice bytes)
{
	static struct ds_settings settings;
	struct error error = { 0 };
	if (!explained(ds_settings_load(file_of(bytes), &settings, &error), &error))
		return false;
	FILE *nowhere = fopen("/dev/null", "we");
	ds_settings_print(&settings, nowhere);
	return fclose(nowhere) == 0;
}

/* What parses must print, and parse again to the same. */
static unsigned parse_addresses(const char *text)
{
	struct address address, again;
	struct network network, same;
	bool is_address =
		address_parse(text, 1, &address) || address_parse_universal(text, &address);
	if (is_address && address.port) {
		INVARIANT(address_parse(address_format(&address).text, 1, &again) &&
			  address_equal(&address, &again));
		INVARIANT(
			address_parse_universal(address_format_universal(&address).text, &again) &&
			address_equal(&address, &again));
	}
	bool is_network = network_parse(text, &network);
	if (is_network)
		INVARIANT(network_parse(network_format(&network).text, &same) &&
			  same.prefix_bits == network.prefix_bits &&
			  network_contains(&same, &network.base));
	return is_address + is_network;
}

static bool parse_text(struct slice bytes)
{
	static struct api_endpoints endpoints;
	char *text = text_of(bytes);
	uint64_t number = 0;
	const struct engine *engine;
	struct error error;
	endpoints.count = 0;
	unsigned parsed = parse_addresses(text);
	parsed += parse_number(text, &number);
	parsed += parse_duration(text, &number);
	parsed += parse_size(text, &number);
	INVARIANT(format_size(number).text[0]);
	parsed += engine_for_url(engines_built_in(), text, &engine, &error) == PT_OK;
	parsed += nfs3_url_parse(text, text[0] == 'n', &(struct nfs3_url){ 0 }, &error) == PT_OK;
	parsed += api_endpoints_add(&endpoints, text, &error) == PT_OK;
	parsed += marker_parse(bytes, &(struct marker){ 0 });
	parsed += copy_parse_name(text, &(struct copy){ 0 });
	parsed += client_merges_soundly(bytes) + client_crosses_soundly(bytes);
	parsed += client_drops_direct_writes(bytes) + client_hides_layout_errors(bytes);
	free(text);
	return parsed > 0;
}

bool fuzz_run(const struct input *input)
{
	static bool (*const parsers[KINDS])(struct slice) = { load_mds_file, load_client_file,
							      parse_text, load_ds_file };
	return parsers[input->parts[0].kind % KINDS](input->parts[0].body);
}

#define MDS_BASICS                                                                                 \
	"name = mds1\ndata_dir = \"/var/lib/mds\"\ncluster_name = 'a b' # why\n"                   \
	"secret = 0123456789abcdef\nadmin_token = 0123456789abcdef\n"

void fuzz_add_seeds(void)
{
	static const struct {
		enum kind kind;
		const char *text;
	} seeds[] = {
		{ MDS_FILE,
		  "\xef\xbb\xbf" MDS_BASICS "floating_address = 10.0.0.10/24\r\n"
		  "floating_interface\xc2\xa0= eth0\n[members]\n"
		  "mds1 = 10.0.0.1:2060, 10.0.0.1:2050\nmds2 = 10.0.0.2:2060 10.0.0.2:2050\n"
		  "mds3 = [fd00::3]:2060; [fd00::3]:2050\n" },
		{ MDS_FILE, MDS_BASICS
		  "id = 4\nnfs = 0.0.0.0:2049\nown_nfs = 127.0.0.1:2149\n"
		  "open_networks = 10.0.0.0/8, fd00::/64\nelection_timeout = 1s\n"
		  "heartbeat = 100ms\nlease_time = 1m\nrecall_time = 5\nlog_size = 1G\n"
		  "synthetic_ids = 1000000-2999999\ncache_size = 1.5 GiB\nlog_level = warn\n"
		  ";engine = /a.so\n[members]\nmds1 = 127.0.0.1:2060, 127.0.0.1:2050\n" },
		{ CLIENT_FILE, "endpoints = http://10.0.0.1:2050, https://mds2:2050\ntoken = t\n"
			       "nfs = 10.0.0.10:2049, mds.example:2049\nca = /ca.pem\n" },
		{ DS_FILE, "listen = [::]:20490\ndata_dir = '/var/lib/ds'\nio = uring\n"
			   "log_level = Debug\nallow_drills = true\n"
			   "metadata_servers = 10.0.0.1, fd00::/64\n" },
		{ TEXT, "18446744073709551615" },
		{ TEXT, "1.5 TiB" },
		{ TEXT, "250ms" },
		{ TEXT, "10.0.0.1:2049" },
		{ TEXT, "[fd00::1]:2049" },
		{ TEXT, "fd00::/64" },
		{ TEXT, "10.0.0.1.8.1" },
		{ TEXT, "nfs://host.example:2049/export" },
		{ TEXT, "pontoon://[::1]:20490" },
		{ TEXT, "https://mds1:2050/" },
		{ TEXT, "cluster 1f server 2 issue 3 name prod\n" },
		{ TEXT, "00000000000000ab-0000000000000001" },
		{ TEXT, "Linux 6.12.48+deb13-amd64 #1 SMP Debian 6.12.48-1 (2025-09-20) x86_64" },
		{ TEXT, "Linux 6.1.0-18-amd64 #1 SMP Debian 6.1.76-1 (2024-02-01) x86_64" },
	};
	for (size_t i = 0; i < ARRAY_LEN(seeds); i++) {
		seed_part(seeds[i].kind, slice_of_text(seeds[i].text));
		seed_end();
	}
}
