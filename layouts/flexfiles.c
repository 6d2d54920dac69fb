#include "layouts/flexfiles.h"

#include "rpc/codec.h"
#include "rpc/nfs4.h"

#define ID_TEXT_SIZE 12

static utf8string id_text(char *text, uint32_t id)
{
	text_format(text, ID_TEXT_SIZE, "%u", id);
	return (utf8string){ strlen(text), text };
}

void flex_encode_layout(struct buf *out, const struct flex_mirror *mirrors, size_t count,
			bool no_reads)
{
	INVARIANT(count > 0 && count <= FLEX_MAX_MIRRORS);
	ff_mirror4 list[FLEX_MAX_MIRRORS];
	ff_data_server4 servers[FLEX_MAX_MIRRORS];
	nfs_fh4 handles[FLEX_MAX_MIRRORS];
	char ids[FLEX_MAX_MIRRORS][2][ID_TEXT_SIZE];
	for (size_t i = 0; i < count; i++) {
		handles[i] = (nfs_fh4){ mirrors[i].handle.len, (char *)mirrors[i].handle.data };
		servers[i] = (ff_data_server4){
			/* Linux keeps the first figure that it hears for a data file, and sorts by
			 * it. Among equals it keeps our order. */
			.ffds_efficiency = 1,
			.ffds_fh_vers = { 1, &handles[i] },
			.ffds_user = id_text(ids[i][0], mirrors[i].uid),
			.ffds_group = id_text(ids[i][1], mirrors[i].gid),
		};
		memcpy(servers[i].ffds_deviceid, mirrors[i].device, FLEX_DEVICE_ID_BYTES);
		/* Linux takes exactly one data server a mirror. */
		list[i] = (ff_mirror4){ { 1, &servers[i] } };
	}
	ff_layout4 layout = { .ffl_mirrors = { count, list },
			      .ffl_flags = no_reads ? FF_FLAGS_NO_READ_IO : 0 };
	XDR_PUT(out, ff_layout4, &layout);
}

void flex_encode_device(struct buf *out, const struct flex_path *paths, size_t count,
			struct flex_protocol protocol)
{
	INVARIANT(count <= FLEX_MAX_ADDRESSES);
	static char *const netids[2][2] = { { "tcp", "tcp6" }, { "rdma", "rdma6" } };
	netaddr4 list[FLEX_MAX_ADDRESSES];
	struct address_text texts[FLEX_MAX_ADDRESSES];
	for (size_t i = 0; i < count; i++) {
		texts[i] = address_format_universal(&paths[i].address);
		list[i] = (netaddr4){ netids[paths[i].rdma][paths[i].address.version == 6],
				      texts[i].text };
	}
	ff_device_versions4 version = {
		.ffdv_version = protocol.version,
		.ffdv_minorversion = protocol.minor_version,
		.ffdv_rsize = protocol.max_read_bytes,
		.ffdv_wsize = protocol.max_write_bytes,
	};
	ff_device_addr4 device = { { count, list }, { 1, &version } };
	XDR_PUT(out, ff_device_addr4, &device);
}

struct flex_report flex_report_of(uint64_t offset, const device_error4 *errors, size_t count)
{
	struct flex_report report = { .offset = offset, .only_fenced = true };
	for (size_t i = 0; i < count; i++) {
		report.only_fenced &= errors[i].de_status == NFS4ERR_ACCESS;
		/* Linux names no operation when it could not connect. */
		report.could_not_connect |= errors[i].de_opnum == OP_ILLEGAL;
		report.relay_unreachable |=
			errors[i].de_opnum == OP_ILLEGAL &&
			load_u64((const uint8_t *)errors[i].de_deviceid + 8) == FLEX_RELAY_DEVICE;
		if (errors[i].de_status == NFS4ERR_NXIO)
			memcpy(report.unreachable_device, errors[i].de_deviceid,
			       FLEX_DEVICE_ID_BYTES);
	}
	return report;
}

size_t flex_decode_errors(struct slice body, struct flex_report *reports, size_t max)
{
	ff_ioerr_report4 report;
	if (!XDR_TAKE(&body, ff_ioerr_report4, &report))
		return 0;
	size_t count = MIN(report.ff_ioerr_report4_len, max);
	for (size_t i = 0; i < count; i++) {
		const ff_ioerr4 *entry = &report.ff_ioerr_report4_val[i];
		reports[i] = flex_report_of(entry->ffie_offset, entry->ffie_errors.ffie_errors_val,
					    entry->ffie_errors.ffie_errors_len);
	}
	XDR_RELEASE(ff_ioerr_report4, &report);
	return count;
}
