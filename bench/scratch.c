#include "bench/scratch.h"

#include <stdio.h>
#include <string.h>

void scratch_choose_name(struct scratch *scratch)
{
    unsigned long long number;
    random_bytes(&number, sizeof(number));
    snprintf(scratch->name, sizeof(scratch->name), "pvnfs-bench-%016llx", number);
}

int scratch_explain_making(const struct scratch *scratch, int result, struct error *error)
{
    if (result < 0)
        error_format(error,
                     "cannot make a scratch %s: %s; run as a user who may write at the top of the "
                     "share, or use another directory",
                     scratch->made ? "file" : "folder", strerror(-result));
    return result;
}

int scratch_explain_removing(const struct scratch *scratch, int result, struct error *error)
{
    if (result < 0)
        error_format(error, "cannot remove the scratch folder %s: %s; remove it by hand",
                     scratch->name, strerror(-result));
    return result;
}
