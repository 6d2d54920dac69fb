#include "mds/nfs/meters.h"

#include "layouts/flexfiles.h"
#include "mds/nfs/compound.h"
#include "mds/ops/devices.h"

#define MAX_STATS_PER_RETURN 16

_Static_assert(METERED_OPERATIONS == OP_REMOVEXATTR + 1, "every operation has a meter");

static uint32_t meter_index(uint32_t number)
{
	return number < METERED_OPERATIONS ? number : 0;
}

void meter_operation(struct nfs_meters *meters, uint32_t number, uint32_t status)
{
	meters->operations[meter_index(number)]++;
	meters->errors[meter_index(number)] += status != NFS4_OK;
	meters->delays += status == NFS4ERR_DELAY;
}

/* These only lead to a file, or ride along. */
static bool is_auxiliary(uint32_t number)
{
	return number == OP_SEQUENCE || number == OP_PUTFH || number == OP_PUTROOTFH ||
	       number == OP_SAVEFH || number == OP_RESTOREFH || number == OP_GETFH;
}

/* The first that could change anything, else the first of substance, else the last. */
static uint32_t main_operation(const struct compound *c)
{
	uint32_t number = 0;
	for (size_t i = 0; i < c->count; i++) {
		if (c->operations[i].flags & OP_LOGGED)
			return c->operations[i].number;
		if (!number || is_auxiliary(number))
			number = c->operations[i].number;
	}
	return number;
}

void meter_request(const struct compound *c)
{
	histogram_add(&c->server->meters.requests[meter_index(main_operation(c))],
		      env_now_us(core_env(c->task->core)) - c->started_us);
}

static uint64_t now_ms(const struct compound *c)
{
	return env_now_ms(core_env(c->task->core));
}

void meter_detour(struct compound *c, struct detour_figures more)
{
	detours_note(&c->request.mds->detours, c->session.id.client, more, now_ms(c));
}

static void take_stats(struct compound *c, const struct iostats *stats, bool is_last)
{
	uint64_t server = server_of_device(c->request.mds, stats->device.data);
	if (server)
		reports_take(&c->request.mds->reports, c->session.id.client, server, stats, is_last,
			     now_ms(c));
}

void meter_layoutstats(struct compound *c, const LAYOUTSTATS4args *args)
{
	struct iostats stats = { .device = slice_of(args->lsa_deviceid, FLEX_DEVICE_ID_BYTES) };
	if (iostats_read_update(XDR_SLICE(lou_body, args->lsa_layoutupdate.lou_body), &stats))
		take_stats(c, &stats, false);
}

void meter_layoutreturn(struct compound *c, struct slice body, bool layout_remains)
{
	struct iostats stats[MAX_STATS_PER_RETURN];
	size_t count = iostats_read_return(body, stats, ARRAY_LEN(stats));
	for (size_t i = 0; i < count; i++)
		take_stats(c, &stats[i], !layout_remains);
}

void meter_unreachable(struct compound *c, uint64_t server)
{
	reports_note_unreachable(&c->request.mds->reports, server);
	meter_detour(c, (struct detour_figures){ .unreachable = server });
}
