#include "trace/anonymize.h"

#include "trace/map.h"

#include <endian.h>
#include <errno.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <string.h>

#define NAME_DIGITS 16 /* of five bits each */
#define PREFIX_MAX 16
#define REMEMBERED_MAX 1000000

/* Part of what is hashed, so that a name and a number with the same bytes stay unrelated. */
enum domain {
    DOMAIN_NAME,
    DOMAIN_ADDRESS,
    DOMAIN_HOST,
    DOMAIN_ID,
    DOMAIN_USER,
    DOMAIN_GROUP,
};

struct anonymizer {
    EVP_MAC_CTX *mac;
    bool failed;
    struct map remembered;
    char names[2][PREFIX_MAX + NAME_DIGITS];
};

static void digest(struct anonymizer *anonymizer, uint8_t domain, const void *bytes, size_t size,
                   uint8_t out[EVP_MAX_MD_SIZE])
{
    memset(out, 0, EVP_MAX_MD_SIZE);
    anonymizer->failed |= !EVP_MAC_init(anonymizer->mac, NULL, 0, NULL) ||
                          !EVP_MAC_update(anonymizer->mac, &domain, 1) ||
                          !EVP_MAC_update(anonymizer->mac, bytes, size) ||
                          !EVP_MAC_final(anonymizer->mac, out, &size, EVP_MAX_MD_SIZE);
}

static uint64_t digest_number(struct anonymizer *anonymizer, enum domain domain, uint64_t number)
{
    uint8_t out[EVP_MAX_MD_SIZE];
    number = htole64(number);
    digest(anonymizer, domain, &number, sizeof(number), out);
    memcpy(&number, out, sizeof(number));
    return le64toh(number);
}

/* A Feistel network: a permutation, so that no two users become one. */
static uint64_t shuffle(struct anonymizer *anonymizer, enum domain domain, uint64_t number)
{
    uint64_t left = number >> 16 & 0xffff, right = number & 0xffff;
    for (uint64_t round = 0; round < 10; round++) {
        uint64_t next = left ^ (digest_number(anonymizer, domain, round << 16 | right) & 0xffff);
        left = right;
        right = next;
    }
    return left << 16 | right;
}

static uint64_t replace_number(struct anonymizer *anonymizer, enum domain domain, uint64_t number)
{
    if (anonymizer->remembered.count > REMEMBERED_MAX)
        map_free(&anonymizer->remembered);
    uint64_t *known = map_at(&anonymizer->remembered, MAP_KEY(domain, number));
    if (!*known)
        *known = (domain == DOMAIN_ID ? digest_number : shuffle)(anonymizer, domain, number);
    return *known;
}

static void replace_name(struct anonymizer *anonymizer, enum domain domain, const char *prefix,
                         struct trace_name *name, char *room)
{
    uint8_t out[EVP_MAX_MD_SIZE];
    char *digits = mempcpy(room, prefix, strlen(prefix));

    if (!name->length)
        return;
    digest(anonymizer, domain, name->text, name->length, out);
    for (size_t i = 0; i < NAME_DIGITS; i++)
        digits[i] = "abcdefghijklmnopqrstuvwxyz234567"[out[i] % 32];
    *name = (struct trace_name){room, strlen(prefix) + NAME_DIGITS};
}

/* File systems treat these in their own ways, and they are the same everywhere. */
static void replace_attribute(struct anonymizer *anonymizer, struct trace_name *name)
{
    static const char *const kept[] = {"security.capability", "security.selinux",
                                       "system.posix_acl_access", "system.posix_acl_default"};
    static const char *const spaces[] = {"user.", "security.", "system.", "trusted.", ""};
    const char *const *space = spaces;

    for (size_t i = 0; i < ARRAY_LEN(kept); i++) {
        if (trace_name_is(*name, kept[i]))
            return;
    }
    while (!trace_name_starts(*name, *space))
        space++;
    replace_name(anonymizer, DOMAIN_NAME, *space, name, anonymizer->names[0]);
}

static void replace_file_name(struct anonymizer *anonymizer, struct trace_name *name, char *room)
{
    if (!trace_name_is(*name, ".") && !trace_name_is(*name, ".."))
        replace_name(anonymizer, DOMAIN_NAME, "", name, room);
}

static void replace(struct anonymizer *anonymizer, struct trace_event *event)
{
    enum trace_action action = trace_op_action(event->op);

    for (unsigned i = 0; i < TRACE_FIELDS; i++) {
        if ((TRACE_ID_FIELDS >> i & 1) && event->fields[i])
            event->fields[i] = replace_number(anonymizer, DOMAIN_ID, event->fields[i]);
    }
    if (event->op >= TRACE_FIRST_OP) {
        event->uid = replace_number(anonymizer, DOMAIN_USER, event->uid);
        event->gid = replace_number(anonymizer, DOMAIN_GROUP, event->gid);
    }
    /* Many servers make a listing's cookies from hashes of the names. */
    if (action == ACTION_READDIR)
        event->offset = event->offset != 0;

    if (event->op == TRACE_CLIENT) {
        replace_name(anonymizer, DOMAIN_ADDRESS, "client-", &event->name, anonymizer->names[0]);
        replace_name(anonymizer, DOMAIN_HOST, "host-", &event->name2, anonymizer->names[1]);
        return;
    }
    if (action >= ACTION_GETXATTR)
        replace_attribute(anonymizer, &event->name);
    else
        replace_file_name(anonymizer, &event->name, anonymizer->names[0]);
    replace_file_name(anonymizer, &event->name2, anonymizer->names[1]);
}

int trace_anonymize(struct trace_reader *from, struct trace_writer *to, const uint8_t *key,
                    size_t key_size, struct error *error)
{
    EVP_MAC *hmac = EVP_MAC_fetch(NULL, OSSL_MAC_NAME_HMAC, NULL);
    struct anonymizer anonymizer = {.mac = hmac ? EVP_MAC_CTX_new(hmac) : NULL};
    OSSL_PARAM sha256[] = {OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, "SHA256", 0),
                           OSSL_PARAM_construct_end()};
    struct trace_event event;
    int result = 0;

    anonymizer.failed = !anonymizer.mac || !EVP_MAC_init(anonymizer.mac, key, key_size, sha256);
    trace_write_header(to, &(struct trace_header){.kind = from->header.kind | TRACE_ANONYMOUS});
    while (!anonymizer.failed && !trace_writer_failed(to) &&
           (result = trace_read(from, &event, error)) > 0) {
        replace(&anonymizer, &event);
        trace_write(to, &event);
    }
    map_free(&anonymizer.remembered);
    EVP_MAC_CTX_free(anonymizer.mac);
    EVP_MAC_free(hmac);
    return anonymizer.failed ? error_set(error, -ENOSYS, "OpenSSL offers no HMAC-SHA-256 here")
                             : MIN(result, 0);
}
