/*
 * The database workload on libsmb2 as it comes, called the way its own examples do: the yardstick
 * for the SMB back end. It neither checks its data nor flushes. bench/smb runs it.
 */
#include "backend/smb/library.h"
#include "core/log.h"
#include "core/parse.h"
#include "stack/source.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#define BLOCK (8 * KIB)
#define FILL_BLOCK (64 * KIB)
#define DEPTH 8
#define READ_PERCENT 67
#define FILE_NAME "smb-direct.data"
#define AUTHENTICATION_NTLMSSP 1

static struct {
    struct smb2_context *context;
    struct smb2fh *file;
    uint64_t size, deadline, done;
    unsigned in_flight;
    uint8_t buffers[DEPTH][FILL_BLOCK];
} load;

static void check(bool fine)
{
    if (fine)
        return;
    log_error("%s", smb2_get_error(load.context));
    exit(EXIT_FAILURE);
}

static void submit(uint8_t *buffer);

static void completed(struct smb2_context *context, int status, void *data, void *buffer)
{
    check(status == BLOCK);
    load.done++;
    load.in_flight--;
    if (now_ns() < load.deadline)
        submit(buffer);
}

static void submit(uint8_t *buffer)
{
    uint64_t offset = (uint64_t)random() % (load.size / BLOCK) * BLOCK;
    if (random() % 100 < READ_PERCENT)
        check(!smb2_pread_async(load.context, load.file, buffer, BLOCK, offset, completed, buffer));
    else
        check(
            !smb2_pwrite_async(load.context, load.file, buffer, BLOCK, offset, completed, buffer));
    load.in_flight++;
}

static void prepare(const struct smb_address *address, const struct smb_credentials *credentials)
{
    AUTO_FREE char *server = must_printf("[%s]:%u", address->host, address->port ?: 445);
    check((load.context = smb2_init_context()));
    smb2_set_authentication(load.context, AUTHENTICATION_NTLMSSP);
    smb2_set_security_mode(load.context, SMB2_NEGOTIATE_SIGNING_ENABLED);
    smb2_set_password(load.context, credentials->password);
    check(!smb2_connect_share(load.context, server, address->share, credentials->user));
    check((load.file = smb2_open(load.context, FILE_NAME, O_RDWR | O_CREAT | O_EXCL)));
    for (uint64_t offset = 0; offset < load.size; offset += FILL_BLOCK)
        check(smb2_pwrite(load.context, load.file, *load.buffers, FILL_BLOCK, offset) ==
              FILL_BLOCK);
}

static double measure(uint64_t duration)
{
    uint64_t start = now_ns();
    load.deadline = start + duration;
    for (size_t i = 0; i < DEPTH; i++)
        submit(load.buffers[i]);
    while (load.in_flight) {
        struct pollfd fd = {smb2_get_fd(load.context), (short)smb2_which_events(load.context)};
        check(poll(&fd, 1, -1) < 0 || smb2_service(load.context, fd.revents) >= 0);
    }
    return (double)load.done * SECOND / (double)(now_ns() - start);
}

int main(int argc, char **argv)
{
    struct source source;
    struct smb_credentials credentials;
    struct error error = {"usage: smb-direct smb://HOST/SHARE CREDENTIALS SECONDS SIZE"};
    uint64_t duration;
    if (argc != 5 || source_parse(argv[1], &source, &error) || source.kind != SOURCE_SMB ||
        smb_credentials_read(argv[2], &credentials, &error) || !parse_seconds(argv[3], &duration) ||
        !parse_size(argv[4], &load.size) || load.size < BLOCK) {
        log_error("%s", error.text);
        return EXIT_USAGE;
    }
    prepare(&source.smb, &credentials);
    printf("{\"iops\": %.0f}\n", measure(duration));
    check(!smb2_close(load.context, load.file) && !smb2_unlink(load.context, FILE_NAME));
    smb2_destroy_context(load.context);
    return EXIT_SUCCESS;
}
