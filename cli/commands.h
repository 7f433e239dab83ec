/* The commands of `pvnfs`. Each gets its own name as argv[0], and returns the exit status. */
#pragma once

int command_check(int argc, char **argv);
int command_run(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_trace(int argc, char **argv);
int command_mount(int argc, char **argv);
int command_top(int argc, char **argv);
int command_metrics(int argc, char **argv);
int command_restart(int argc, char **argv);
int command_share(int argc, char **argv);
int command_status(int argc, char **argv);
int command_cache(int argc, char **argv);
int command_stats(int argc, char **argv);
int command_snapshot(int argc, char **argv);
int command_clone(int argc, char **argv);
int command_takeover(int argc, char **argv);
