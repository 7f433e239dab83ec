/* Files that `pvnfs run` carries inside itself, so that it works wherever it is installed. */
#pragma once

extern const char run_init_program[], run_init_program_end[];
extern const char run_fetch_kernel_script[];
