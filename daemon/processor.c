/* Debian builds DPDK for SSE4.2, and its constructors run before main. */
#include <stdlib.h>
#include <unistd.h>

#ifdef __x86_64__

/* No sanitizer has started yet. */
__attribute__((no_sanitize("address", "thread", "undefined"))) static void check_processor(void)
{
    static const char text[] =
        "pvnfsd: this processor lacks SSE4.2, which DPDK needs; in a virtual "
        "machine, choose a newer CPU model, such as -cpu host\n";
    __builtin_cpu_init();
    if (__builtin_cpu_supports("sse4.2"))
        return;
    ssize_t written = write(STDERR_FILENO, text, sizeof(text) - 1);
    (void)written;
    _exit(EXIT_FAILURE);
}

__attribute__((section(".preinit_array"), used)) static void (*const first)(void) = check_processor;

#endif
