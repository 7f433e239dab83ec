/* virtiofsd's command line, as libvirt and Proxmox write it. */
#pragma once

#include "core/error.h"
#include "core/words.h"

/* What --print-capabilities prints. */
extern const char virtiofsd_capabilities[];

/*
 * Copies `arguments`, which end with NULL, to `out`, with virtiofsd's flags put into pvnfsd's
 * words. Returns -EINVAL, and names the flag, if one cannot be honoured.
 */
int virtiofsd_translate(char *const *arguments, struct words *out, struct error *error);
