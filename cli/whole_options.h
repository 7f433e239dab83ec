#pragma once

#include <getopt.h>

/*
 * getopt_long with ":h", for which an abbreviation is an unknown option: one that works today could
 * clash with a later option. After '?' and ':' the word at fault is argv[optind - 1].
 */
int next_whole_option(int argc, char **argv, const struct option *options, int *index);
