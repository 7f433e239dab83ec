/*
 * libvirt and Proxmox can name only a directory. A share's `directory` key makes one stand for the
 * share. It is marked with an extended attribute, so that it is still known for a placeholder when
 * the daemon is down or has lost the share.
 */
#pragma once

#include "daemon/options.h"

#define PLACEHOLDER_MARK "user.pvnfs.share"

/* Whether `path` is the share's `directory`, under any name. */
bool placeholder_is(const struct share_options *share, const char *path);

/* Returns -EEXIST if the two shares have the same one. */
int placeholder_check_pair(const struct share_options *first, const struct share_options *second,
                           struct error *error);

/* Makes and marks the share's directory, if it has one. Logs what it could not do. */
void placeholder_prepare(const struct share_options *share);

/* Returns false if `path` has no mark. */
bool placeholder_read_mark(const char *path, char share[SHARE_NAME_MAX + 1]);
