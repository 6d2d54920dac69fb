/* Requests to the control API of a real metadata server. A part is "METHOD TARGET BODY". */
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stage.h"

enum flag {
	KEYED = 1,
	NO_WAIT = 2,
	NO_TOKEN = 4,
	THEN_RESTART = 8,
	MAY_FAIL = 16,
	AS_OUTSIDER = 32,
	PLAIN = '@'
};

/* Some requests wait for what never comes here, such as a new member. */
#define WAIT_MS 3000
#define JOBS_MS 200

static size_t outstanding;
static bool accepted;
static char outsider[128]; /* The authorization of an operator of no volume that exists. */

static void respond(void *may_fail, const struct control_response *response)
{
	struct slice body = response->body;
	if (cluster.verbose)
		print_message("%u %.*s", response->status, (int)body.len, (const char *)body.data);
	if (strstr(response->content_type, "json")) {
		json_t *reply = json_loadb((const char *)body.data, body.len, JSON_ALLOW_NUL, NULL);
		CHECK(reply, "a response is not JSON");
		CHECK(response->status < 300 || text_in(reply, "detail")[0],
		      "an error has no text");
		json_decref(reply);
	}
	accepted &= response->status < (may_fail ? 600 : 300) && response->status != 400;
	INVARIANT(outstanding-- > 0);
}

static void respond_to_outsiders_change(void *may_fail, const struct control_response *response)
{
	CHECK(response->status >= 400, "an operator has changed what is not its own");
	respond(may_fail, response);
}

static void make_outsider(void)
{
	json_t *token;
	API_MUST(&token, "POST /v1/tokens {'name':'o','role':'operator','volumes':['q7z0x-*']}");
	text_format(outsider, sizeof(outsider), "Bearer %s", text_in(token, "token"));
	json_decref(token);
}

static char *take_word(struct reader *in)
{
	const uint8_t *space = memchr(in->rest.data, ' ', in->rest.len);
	char *word =
		text_of(read_bytes(in, space ? (size_t)(space - in->rest.data) : in->rest.len));
	if (space)
		read_u8(in);
	return word;
}

static void send_request(const struct part *part)
{
	struct reader in = reader_of(part->body);
	char *method = take_word(&in), *target = take_word(&in);
	struct control_request request = { method, target,
					   part->kind & NO_TOKEN ? target : "Bearer " ADMIN_TOKEN,
					   part->kind & KEYED ? method : NULL, in.rest };
	bool is_change = strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0;
	if (part->kind & AS_OUTSIDER)
		request.authorization = outsider;
	outstanding++;
	control_handle(&cluster.nodes[0].control, &request,
		       part->kind & AS_OUTSIDER && is_change ? respond_to_outsiders_change
							     : respond,
		       part->kind & MAY_FAIL ? &accepted : NULL);
	free(method);
	free(target);
}

static bool all_are_answered(void *arg UNUSED)
{
	return outstanding == 0;
}

const bool fuzz_wants_batches = true;

bool fuzz_run(const struct input *input)
{
	stage_open();
	make_outsider();
	accepted = true;
	for (const struct part *part = input->parts; part < input->parts + input->count; part++) {
		send_request(part);
		if (!(part->kind & NO_WAIT))
			sim_world_run_until(cluster.world, all_are_answered, NULL, WAIT_MS);
		if (part->kind & THEN_RESTART)
			stage_restart();
	}
	sleep_ms(JOBS_MS);
	stage_close();
	INVARIANT(outstanding == 0);
	return accepted;
}

#define VOLUME "/v1/volumes/" VOLUME_NAME

/* Each line of a seed is a request, in which ' stands for ". After a ? it need only be
 * understood, since this cluster cannot do it. */
static const char *const seeds[] = {
	"GET /healthz\nGET /metrics\nGET /v1/leader\nHEAD /v1/status\nGET /v1/engines",
	"GET /\nGET /ui/page.js\nGET /v1/diagnosis?metrics=true\n"
	"GET /v1/overview?volume=data&volumes_from=0&snapshots_from=1",
	"POST /v1/volumes {'name':'new','segment_size':1048576,'copies':1,'uid':1,'gid':2,"
	"'mode':'0750'}\nGET /v1/volumes\nDELETE /v1/volumes/new",
	"PATCH " VOLUME " {'copies':3,'keep_versions':1,'keep_versions_ms':10000,'allow':"
	"['10.0.0.0/8']}\nGET /v1/volumes/d%61ta",
	"POST " VOLUME "/exports {'network':'10.0.2.0/24','read_only':true,'insecure':true}\n"
	"GET " VOLUME "/exports\nDELETE " VOLUME "/exports?network=10.0.2.0%2F24",
	"PATCH " VOLUME " {'quota_bytes':0,'quota_files':0}\n"
	"PATCH " VOLUME " {'quota_bytes':4096,'quota_files':9}",
	"POST " VOLUME "/rename {'name':'renamed'}",
	"POST " SNAPSHOTS " {'name':'t'}\nGET " VOLUME "/diff?old=s&new=t",
	"PATCH " SNAPSHOTS "/s {'held':true}\nGET " SNAPSHOTS "?from=0.0.0.0.0\nGET " SNAPSHOTS
	"/s",
	"DELETE " SNAPSHOTS "/s",
	"POST " SNAPSHOTS "/s/rollback {'force':true}",
	"POST " SNAPSHOTS "/s/restore {'path':'dir','to':'/data/back','replace':true}",
	"POST " SNAPSHOTS "/s/clone {'name':'twin'}\nPOST /v1/volumes/twin/split\n"
	"DELETE /v1/volumes/twin?recursive=true",
	"POST " VOLUME "/schedules {'name':'often','every_ms':1000,'keep':2}\n"
	"GET " VOLUME "/schedules\nDELETE " VOLUME "/schedules/often",
	"GET /v1/versions?path=/data/other\nGET /v1/versions?path=%2Fdata&deleted=true\n"
	"POST /v1/versions/restore {'path':'/data/other','to':'/data/dir/old'}\n"
	"DELETE /v1/versions?path=/data/other",
	"POST /v1/clone {'from':'/data/file','to':'/data/dir/copy'}",
	"PATCH /v1/data-servers/ds1 {'labels':{'rack':'a'},'local_to':['10.0.2.1']}\n"
	"GET /v1/data-servers\nGET /v1/data-servers/ds1\nGET "
	"/v1/data-servers/ds1/dependents?lost=true",
	"PATCH /v1/data-servers/ds2 {'duty':'maintenance'}",
	"PUT /v1/objectives {'path':'/data/dir','copies':1,'spread':'rack','on':'rack=a',"
	"'write':'shared','after':'7d:rack=b'}\nGET /v1/objectives?path=/data/dir\n"
	"DELETE /v1/objectives?path=/data/dir",
	"GET /v1/protection?path=/data\nPOST /v1/protection?path=/data\n"
	"GET /v1/explain?path=/data/file",
	"POST /v1/scrub {'repair':true}\nGET /v1/scrub\nPOST /v1/fsck\nGET /v1/fsck",
	"?POST /v1/imports {'source':'nfs://10.0.1.1/export/','path':'/data/in','server':'filer'}\n"
	"GET /v1/imports\n?GET /v1/imports/1/notes?from=1\n?POST /v1/imports/1/cancel",
	"PATCH /v1/config {'repair_delay':'10s'}\nGET /v1/config",
	"GET /v1/clients?from=1\nGET /v1/locks?path=/data/file\nGET /v1/lock-waits\nGET /v1/ops\n"
	"GET /v1/jobs\nGET /v1/events",
	"POST /v1/backups {'hold_ms':500,'file':'/f'}\nGET /v1/backups?from=0\n"
	"?GET /v1/backups/20260101-000000/parts/1\n?DELETE /v1/backups/20260101-000000",
	"POST /v1/leftovers/purge {'dry_run':false}\nGET /v1/upgrade\nPOST /v1/upgrade/finalize",
	"POST /v1/tokens {'name':'t','role':'reader','volumes':['d*']}\nGET /v1/tokens?from=1\n"
	"DELETE /v1/tokens/t\nGET /v1/audit?last=2\nGET /v1/certificate\n?POST "
	"/v1/certificate/renew",
	"POST " VOLUME "/replication {'endpoints':['https://mds1'],'token':'" ADMIN_TOKEN "',"
	"'ca':'','volume':'twin','every_ms':1000,'keep':2}\nGET /v1/replications?from=0\n"
	"POST " VOLUME "/replication/sync\nPOST " VOLUME "/replication/pause\n"
	"POST " VOLUME "/replication/resume {'discard':true}\nGET " VOLUME "/replication\n"
	"?POST /v1/volumes/twin/replication/promote\n"
	"?POST " VOLUME "/replication/reverse {'discard':true}\nDELETE " VOLUME "/replication",
	"GET /v1/members\nGET /v1/members/mds1",
	"?POST /v1/members {'name':'mds2','peer':'10.0.0.2:7000','api':'10.0.0.2:7001'}\n"
	"?DELETE /v1/members/mds2\n?POST /v1/leader/transfer {'to':'mds1'}",
	"?POST /v1/data-servers {'name':'ds4','url':'sim://10.0.1.3','labels':{'a':'b'},"
	"'advertise':['rdma://10.0.1.9:20049'],'take_over':true}\n?POST "
	"/v1/data-servers/ds1/accept-empty\n"
	"?DELETE /v1/data-servers/ds3",
	"?POST /v1/prefetch {'path':'/data','on':'rack=a'}\n?GET /v1/clients/1\n?DELETE "
	"/v1/clients/1",
};

static void add_seed(const char *lines)
{
	char *text = text_copy(lines), *rest = NULL;
	for (char *quote = text; (quote = strchr(quote, '\''));)
		*quote = '"';
	for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
		seed_part(line[0] == '?' ? PLAIN | MAY_FAIL : PLAIN,
			  slice_of_text(line + (line[0] == '?')));
	seed_end();
	free(text);
}

void fuzz_add_seeds(void)
{
	for (size_t i = 0; i < ARRAY_LEN(seeds); i++)
		add_seed(seeds[i]);
	seed_part(PLAIN | AS_OUTSIDER | MAY_FAIL,
		  slice_of_text("POST /v1/clone {\"from\":\"/data/file\",\"to\":\"/data/g\"}"));
	seed_end();
}
