/* The vhost-user front end: a socket that serves one QEMU after another. */
#pragma once

#include "daemon/share.h"

/* A launcher's socket (--fd) serves one guest, and `ended` gets the share when that has left. */
int vhost_serve(struct share *share, void (*ended)(void *share), struct front_end **out,
                struct error *error);
