#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <limits.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/cert_openssl.h"

#define NOW_S 1800000000

static const struct cert_request request = { "mds1", "10.0.0.1, [fd00::1] nas.example", NOW_S, 60 };

static void a_node_certificate_names_its_hosts_and_its_authority(void **state UNUSED)
{
	struct cert_pair authority = cert_make_authority("prod é", CERT_KEY_P256, NOW_S), node;
	X509 *root, *leaf;
	EVP_PKEY *root_key, *leaf_key;
	assert_int_equal(cert_issue(&authority, &request, &node, NULL), PT_OK);
	assert_int_equal(cert_parse_pair(&authority, &root, &root_key, NULL), PT_OK);
	assert_int_equal(cert_parse_pair(&node, &leaf, &leaf_key, NULL), PT_OK);
	assert_int_equal(X509_verify(leaf, root_key), 1);
	assert_int_equal(X509_check_ca(leaf), 0);
	assert_int_equal(X509_check_ip_asc(leaf, "10.0.0.1", 0), 1);
	assert_int_equal(X509_check_ip_asc(leaf, "fd00::1", 0), 1);
	assert_int_equal(X509_check_ip_asc(leaf, "10.0.0.2", 0), 0);
	assert_int_equal(X509_check_host(leaf, "nas.example", 0, 0, NULL), 1);
	assert_int_equal(cert_facts_of(&node).expires_s, NOW_S + 60);
	assert_int_equal(cert_check_hosts("a, email:b", NULL), PT_ERR_INVALID);
	X509_free(root);
	X509_free(leaf);
	EVP_PKEY_free(root_key);
	EVP_PKEY_free(leaf_key);
	cert_pair_free(&node);
	cert_pair_free(&authority);
}

/* Saves the pair, and says whether it loads as an authority. */
static pt_err save_and_load(char *certificate, char *key)
{
	char dir[] = "/tmp/pontoon-cert-XXXXXX", public[PATH_MAX], private[PATH_MAX];
	struct cert_pair pair, loaded;
	struct stat status;
	pair.certificate = certificate;
	pair.key = key;
	assert_non_null(mkdtemp(dir));
	text_format(public, sizeof(public), "%s/" CERT_AUTHORITY_FILE, dir);
	text_format(private, sizeof(private), "%s/" CERT_AUTHORITY_KEY_FILE, dir);
	assert_int_equal(cert_save_authority(&pair, dir, NULL), PT_OK);
	assert_int_equal(cert_save_authority(&pair, dir, NULL), PT_ERR_EXISTS);
	assert_int_equal(stat(private, &status), 0);
	assert_int_equal(status.st_mode & 0777, 0600);
	struct error error;
	pt_err err = cert_load_authority(public, private, &loaded, &error);
	cert_pair_free(&loaded);
	assert_int_equal(unlink(public) | unlink(private) | rmdir(dir), 0);
	return err;
}

static void only_an_authority_with_its_own_key_loads(void **state UNUSED)
{
	struct cert_pair ours = cert_make_authority("a", CERT_KEY_P256, NOW_S), node;
	struct cert_pair other = cert_make_authority("a", CERT_KEY_ED25519, NOW_S);
	char both[4096], rubbish[] = "rubbish";
	text_format(both, sizeof(both), "%s%s", other.certificate, ours.certificate);
	assert_int_equal(cert_issue(&ours, &request, &node, NULL), PT_OK);
	assert_int_equal(save_and_load(ours.certificate, ours.key), PT_OK);
	assert_int_equal(save_and_load(both, ours.key), PT_OK);
	assert_int_equal(save_and_load(ours.certificate, other.key), PT_ERR_INVALID);
	assert_int_equal(save_and_load(node.certificate, node.key), PT_ERR_INVALID);
	assert_int_equal(save_and_load(rubbish, ours.key), PT_ERR_INVALID);
	assert_int_equal(save_and_load(ours.certificate, rubbish), PT_ERR_INVALID);
	cert_pair_free(&node);
	cert_pair_free(&other);
	cert_pair_free(&ours);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_node_certificate_names_its_hosts_and_its_authority),
		cmocka_unit_test(only_an_authority_with_its_own_key_loads),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
