#include "cli/whole_options.h"

#include <string.h>

int next_whole_option(int argc, char **argv, const struct option *options, int *index)
{
    int found = -1, option = getopt_long(argc, argv, ":h", options, &found);
    if (found < 0)
        return option;

    int at = optind - 1 - (optarg == argv[optind - 1]);
    if (strcspn(argv[at] + 2, "=") != strlen(options[found].name)) {
        optind = at + 1;
        return '?';
    }
    if (index)
        *index = found;
    return option;
}
