#include "daemon/supervisor/roster.h"

#include "daemon/listener.h"
#include "daemon/supervisor/depot.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A description is words, each ended by a NUL. */
enum {
    NAME,
    SOURCE,
    SOCKET,
    ORIGIN, /* the first of share_options.origin */
};

static void read_description(const struct deposit *deposit, struct words *out)
{
    for (size_t at = 0; at < deposit->head.size; at += strlen(deposit->bytes + at) + 1)
        words_add(out, deposit->bytes + at);
    while (out->count < ORIGIN)
        words_add(out, "");
}

static bool describes(const struct deposit *deposit, const struct share_options *options)
{
    AUTO_WORDS struct words words = {0};
    if (!options || strcmp(deposit->bytes, options->name) != 0)
        return false;
    read_description(deposit, &words);
    return !strcmp(words.at[SOURCE], options->source_text) &&
           !strcmp(words.at[SOCKET], options->socket_path ?: "");
}

uint32_t roster_find(const struct share_options *options)
{
    for (const struct deposit *share = NULL; (share = depot_next(SLOT_SHARE, share));) {
        if (describes(share, options))
            return share->head.share;
    }
    return 0;
}

static void deposit_share(uint32_t number, const struct share_options *options,
                          const struct vault *vault)
{
    AUTO_WORDS struct words words = {0};
    AUTO_FREE char *bytes = NULL;
    size_t size = 0;

    words_add_each(&words, options->name, options->source_text, options->socket_path ?: "");
    words_add_all(&words, &options->origin);
    for (size_t i = 0; i < words.count; i++) {
        size_t length = strlen(words.at[i]) + 1;
        bytes = must_realloc(bytes, size + length);
        memcpy(bytes + size, words.at[i], length);
        size += length;
    }
    depot_put(number, SLOT_SHARE, bytes, size, &vault->fd, vault_lasts(vault));
}

static void deposit_kept(uint32_t share, uint32_t place, const struct kept_fd *entry)
{
    if (entry->fd < 0)
        depot_drop(share, SLOT_KEPT + place, SLOT_KEPT + place);
    else
        depot_put(share, SLOT_KEPT + place, &entry->note, sizeof(entry->note), &entry->fd, 1);
}

static void take_kept(uint32_t share, struct kept *kept)
{
    *kept = (struct kept){.deposit = deposit_kept, .share = share};
    for (const struct deposit *deposit = NULL;
         (deposit = depot_take_next(share, SLOT_KEPT + 1, SLOT_LAST, deposit));) {
        struct kept_fd entry = {deposit->head.fd_count ? deposit->head.fds[0] : -1};
        memcpy(&entry.note, deposit->bytes, MIN(deposit->head.size, sizeof(entry.note)));
        kept_inherit(kept, deposit->head.slot - SLOT_KEPT, &entry);
    }
}

uint32_t roster_enter(const struct share_options *options, struct vault **vault, bool *inherited)
{
    static uint32_t highest;

    for (const struct deposit *share = NULL; (share = depot_next(SLOT_SHARE, share));)
        highest = MAX(highest, share->head.share);
    uint32_t number = roster_find(options);
    *inherited = number;
    int fd = number ? depot_take_fd(number, SLOT_SHARE) : -1;
    number = number ?: ++highest;

    *vault = vault_open(fd);
    if (!vault_lasts(*vault))
        log_warn("%s: cannot make shared memory for its state (%s), so its guest cannot migrate, "
                 "or survive a restart",
                 options->session.name, strerror(errno));
    if (fd < 0)
        depot_drop(number, SLOT_CONNECTION, SLOT_LAST);
    if (vault_lasts(*vault))
        take_kept(number, &(*vault)->kept);
    deposit_share(number, options, *vault);
    return number;
}

static void let_go(uint32_t number, const struct words *description)
{
    struct listener listener;
    if (listener_take_over(&listener, description->at[SOCKET], number))
        listener_close(&listener);
    depot_drop(number, SLOT_SHARE, SLOT_LAST);
}

struct share_options *roster_next_added(const struct options *daemon)
{
    struct share_options *options;
    struct error error;

    for (const struct deposit *share; (share = depot_next(SLOT_SHARE, NULL));) {
        AUTO_WORDS struct words words = {0};
        read_description(share, &words);
        int result = words.count > ORIGIN ? options_from_origin(daemon, words.at[NAME],
                                                                words.at + ORIGIN, &options, &error)
                                          : error_set(&error, -ENOENT, "it could not be started");
        if (result == 0 && describes(share, options))
            return options;
        if (result == 0)
            share_options_free(options);
        log_error("share %s is lost: %s", words.at[NAME], result ? error.text : "it has changed");
        let_go(share->head.share, &words);
    }
    return NULL;
}

/* The next share of the last process that this one would not have. */
static const struct deposit *next_unwanted(const struct config *config, const struct deposit *share)
{
    while ((share = depot_next(SLOT_SHARE, share))) {
        AUTO_WORDS struct words words = {0};
        read_description(share, &words);
        bool wanted = words.count > ORIGIN;
        for (unsigned i = 0; i < config->share_count; i++) {
            const struct share_options *options = config->shares[i];
            if (options && !strcmp(options->name, words.at[NAME]))
                wanted = describes(share, options);
        }
        if (!wanted)
            break;
    }
    return share;
}

void roster_prune(const struct config *config)
{
    for (const struct deposit *share = NULL; (share = next_unwanted(config, share));) {
        AUTO_WORDS struct words words = {0};
        read_description(share, &words);
        log_info("share %s is no longer configured as it was", words.at[NAME]);
        let_go(share->head.share, &words);
    }
}

int roster_check(const struct config *config, struct error *error)
{
    for (const struct deposit *share = NULL; (share = next_unwanted(config, share));) {
        for (const struct deposit *guest = NULL; (guest = depot_next(SLOT_CONNECTION, guest));) {
            if (guest->head.share == share->head.share)
                return error_set(error, -EBUSY,
                                 "a guest is using share %s, which the configuration no longer has "
                                 "with that source and socket; put it back, or stop the guest",
                                 share->bytes);
        }
    }
    return 0;
}
