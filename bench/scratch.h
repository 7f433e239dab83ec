/* The folder at the top of a share in which a benchmark keeps its files. */
#pragma once

#include "core/error.h"

struct scratch {
    char name[32];
    bool made;
};

void scratch_choose_name(struct scratch *scratch);

/* Each puts the negative errno in `result` into words, and returns it. They pass 0 through. */
int scratch_explain_making(const struct scratch *scratch, int result, struct error *error);
int scratch_explain_removing(const struct scratch *scratch, int result, struct error *error);
