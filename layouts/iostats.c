#include "layouts/iostats.h"

#include "layouts/flexfiles.h"
#include "rpc/codec.h"
#include "rpc/nfs4.h"

#define MAX_TEXT_BYTES 1024
#define MAX_UPDATE_BYTES 4096
/* An offset, a length and a stateid start both an ff_ioerr4 and an ff_iostats4. */
#define RANGE_AND_STATEID_BYTES 32
#define DEVICE_ERROR_BYTES (FLEX_DEVICE_ID_BYTES + 8)
#define TWO_IO_INFOS_BYTES 32

static uint64_t read_time_us(struct reader *in)
{
	uint64_t seconds = read_u64(in);
	return seconds * 1000000 + read_u32(in) / 1000;
}

static struct io_totals read_latency(struct reader *in)
{
	struct io_totals totals;
	read_bytes(in, 16); /* What was requested. */
	totals.operations = read_u64(in);
	totals.bytes = read_u64(in);
	read_bytes(in, 8 + 12); /* What was not delivered, and the busy time. */
	totals.time_us = read_time_us(in);
	return totals;
}

static bool read_update(struct reader *in, struct iostats *stats)
{
	codec_read_opaque(in, MAX_TEXT_BYTES); /* The network id, */
	codec_read_opaque(in, MAX_TEXT_BYTES); /* and the address. */
	stats->handle = codec_read_opaque(in, NFS4_FHSIZE);
	stats->read = read_latency(in);
	stats->write = read_latency(in);
	stats->age_ms = read_time_us(in) / 1000;
	read_u32(in);
	return !in->failed;
}

bool iostats_read_update(struct slice body, struct iostats *stats)
{
	struct reader in = reader_of(body);
	return read_update(&in, stats);
}

/* Linux wraps the update in a type and a length, and the RFC does not. A network id of four letters
 * starts like that type, but its letters make no plausible length. */
static bool read_update_in_return(struct reader *in, struct iostats *stats)
{
	struct reader ahead = *in;
	if (read_u32(&ahead) != LAYOUT4_FLEX_FILES || read_u32(&ahead) > MAX_UPDATE_BYTES)
		return read_update(in, stats);
	read_u32(in);
	return iostats_read_update(codec_read_opaque(in, MAX_UPDATE_BYTES), stats);
}

size_t iostats_read_return(struct slice body, struct iostats *stats, size_t max)
{
	struct reader in = reader_of(body);
	for (uint32_t errors = read_u32(&in); errors && !in.failed; errors--) {
		read_bytes(&in, RANGE_AND_STATEID_BYTES);
		read_bytes(&in, (size_t)read_u32(&in) * DEVICE_ERROR_BYTES);
	}
	size_t claimed = read_u32(&in), count = 0;
	for (; count < MIN(claimed, max); count++) {
		read_bytes(&in, RANGE_AND_STATEID_BYTES + TWO_IO_INFOS_BYTES);
		stats[count].device = read_bytes(&in, FLEX_DEVICE_ID_BYTES);
		if (in.failed || !read_update_in_return(&in, &stats[count]))
			break;
	}
	return count;
}
