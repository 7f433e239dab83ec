/* Whether KVM can run a guest here. On some nested hosts /dev/kvm opens, and the guest hangs. */
#pragma once

#include "cli/run/kernel.h"
#include "cli/run/options.h"

/* Sets options->accelerator, after a trial boot unless one was made since the host started. */
int kvm_choose_accelerator(struct run_options *options, const struct kernel *kernel, int initramfs,
                           struct error *error);
