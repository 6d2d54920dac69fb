/* cert_files.c: an authority on disk. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/cert_openssl.h"

#define MAX_FILE_BYTES (16 * KIB)

static pt_err failed(const char *action, const char *path, struct error *error)
{
	return error_set(error, error_from_errno(errno), "cannot %s %s: %s", action, path,
			 strerror(errno));
}

static pt_err write_new(const char *path, mode_t mode, const char *text, struct error *error)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
	if (fd < 0)
		return failed("create", path, error);
	errno = ENOSPC; /* What a short write means. */
	bool written = write(fd, text, strlen(text)) == (ssize_t)strlen(text) && fsync(fd) == 0;
	pt_err err = written ? PT_OK : failed("write", path, error);
	close(fd);
	if (!written)
		unlink(path);
	return err;
}

static pt_err sync_dir(const char *dir, struct error *error)
{
	int fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	pt_err err = fd >= 0 && fsync(fd) == 0 ? PT_OK : failed("sync", dir, error);
	if (fd >= 0)
		close(fd);
	return err;
}

pt_err cert_save_authority(const struct cert_pair *authority, const char *dir, struct error *error)
{
	char certificate[PATH_MAX], key[PATH_MAX];
	if (!text_format(certificate, sizeof(certificate), "%s/" CERT_AUTHORITY_FILE, dir) ||
	    !text_format(key, sizeof(key), "%s/" CERT_AUTHORITY_KEY_FILE, dir))
		return error_set(error, PT_ERR_NAME_TOO_LONG, "the directory's path is too long");
	TRY(write_new(certificate, 0644, authority->certificate, error));
	pt_err err = authority->key ? write_new(key, 0600, authority->key, error) : PT_OK;
	if (err == PT_OK && (err = sync_dir(dir, error)) != PT_OK && authority->key)
		unlink(key);
	if (err != PT_OK)
		unlink(certificate);
	return err;
}

static pt_err read_whole(const char *path, char **text, struct error *error)
{
	/* A serving node reads it too, and must not hang on a pipe. */
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd < 0)
		return failed("read", path, error);
	*text = mem_zalloc(MAX_FILE_BYTES + 2);
	ssize_t len = read(fd, *text, MAX_FILE_BYTES + 1);
	pt_err err = len < 0 ? failed("read", path, error) : PT_OK;
	close(fd);
	if (len > (ssize_t)MAX_FILE_BYTES)
		return error_set(error, PT_ERR_TOO_BIG, "%s is larger than %u KiB", path,
				 (unsigned)(MAX_FILE_BYTES / KIB));
	return err;
}

static pt_err check_authority(const struct cert_pair *authority, struct error *error)
{
	X509 *certificate;
	EVP_PKEY *key;
	TRY(cert_parse_pair(authority, &certificate, &key, error));
	bool may_sign = X509_check_ca(certificate) == 1;
	bool usual = EVP_PKEY_is_a(key, "EC") || EVP_PKEY_is_a(key, "RSA") ||
		     EVP_PKEY_is_a(key, "ED25519");
	X509_free(certificate);
	EVP_PKEY_free(key);
	if (!may_sign)
		return error_set(error, PT_ERR_INVALID, "the certificate is not an authority's");
	return usual ? PT_OK
		     : error_set(error, PT_ERR_INVALID, "the key is not EC, RSA or Ed25519");
}

pt_err cert_load_authority(const char *certificate_path, const char *key_path,
			   struct cert_pair *authority, struct error *error)
{
	*authority = (struct cert_pair){ 0 };
	pt_err err = read_whole(certificate_path, &authority->certificate, error);
	if (err == PT_OK)
		err = read_whole(key_path, &authority->key, error);
	if (err == PT_OK && (err = check_authority(authority, error)) != PT_OK)
		error_prefix(error, "%s and %s", certificate_path, key_path);
	if (err != PT_OK)
		cert_pair_free(authority);
	return err;
}
