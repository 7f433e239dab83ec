/* The vhost-user front end: a socket that serves one QEMU after another. */
#pragma once

#include "daemon/front_end.h"
#include "daemon/options.h"

/* `options` and `session` outlive the front end. */
/* A launcher's socket (--fd) serves one guest, and `ended` is called when that has left. */
int vhost_serve(const struct share_options *options, struct session *session,
                void (*ended)(void *arg), void *arg, struct front_end **out, struct error *error);
