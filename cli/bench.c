#include "bench/fio_job.h"
#include "bench/icf.h"
#include "cli/bench_compare.h"
#include "cli/bench_report.h"
#include "cli/commands.h"
#include "cli/whole_options.h"
#include "core/log.h"
#include "core/loop.h"
#include "core/parse.h"
#include "stack/stack.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "Usage: pvnfs bench load --socket-path SOCK | --blk-socket-path SOCK | --direct SOURCE\n"
    "                        [OPTION...]\n"
    "       pvnfs bench compare --out DIR [--quick] [OPTION...]\n"
    "       pvnfs bench fio [OPTION...]\n"
    "       pvnfs bench idle --socket-path SOCK [--seconds N] [--timeout N] [--json]\n"
    "       pvnfs bench walk --socket-path SOCK [--timeout N] [--json]\n"
    "       pvnfs bench read --socket-path SOCK [--timeout N] [--json]\n"
    "\n"
    "Each takes the place of a guest, at native speed. 'load' measures I/O on one file, in a\n"
    "scratch folder that it removes. 'idle' and 'walk' write nothing, and measure what the daemon\n"
    "uses while its guest rests, or remembers every file. 'read' reads every file once.\n"
    "'fio' only prints the workload of 'load' as a job file, for fio in a real guest.\n"
    "'compare' measures pvnfs and every alternative, and has a --help of its own.\n"
    "\n"
    "  --socket-path SOCK      a virtio-fs daemon, such as pvnfsd or virtiofsd\n"
    "  --blk-socket-path SOCK  a vhost-user-blk daemon with a blank disk, which is left blank\n"
    "  --direct SOURCE         the back end itself, called from this process\n"
    "  --credentials FILE      for an SMB SOURCE, as in 'pvnfsd --help'\n"
    "  --sign, --seal          insist on SMB's signing, or on its encryption\n"
    "  --workload NAME         db (random, 67% reads; the default), randread, seqread, seqwrite,\n"
    "                          fsync (random writes, each followed by one; give --depth 1),\n"
    "                          fileserver, webserver, or the path of IOMeter's FILE.icf\n"
    "  --spec NAME             the access specification to take from that file\n"
    "  --reopen                close the filled file and open it again, which leaves a cache cold\n"
    "  --file NAME             overwrite this file at the top of the share; needs --no-fill\n"
    "  --no-fill               take the file or disk as it is, and check no reads; needs --yes\n"
    "  --seconds N             how long to measure (default 10)\n"
    "  --size SIZE             of the file (default 256M)\n"
    "  --block-size SIZE       a multiple of 512, up to 1M (default 8K; 1M when sequential)\n"
    "  --depth N               requests that each worker keeps in flight (default 8)\n"
    "  --workers N             each with its own queue (default 1); 1024 requests in all at most\n"
    "  --poll-us N             poll this long for replies before sleeping (default 0)\n"
    "  --timeout N             give up on a request after this many seconds (default 30)\n"
    "  --yes                   overwrite a disk or file that holds data\n"
    "  --json                  print the result as JSON\n";

static const struct option known_options[] = {
    {"socket-path", required_argument, NULL, 'v'},
    {"blk-socket-path", required_argument, NULL, 'k'},
    {"direct", required_argument, NULL, 'D'},
    {"credentials", required_argument, NULL, 'C'},
    {"sign", no_argument, NULL, 'G'},
    {"seal", no_argument, NULL, 'E'},
    {"workload", required_argument, NULL, 'l'},
    {"spec", required_argument, NULL, 'S'},
    {"seconds", required_argument, NULL, 's'},
    {"size", required_argument, NULL, 'z'},
    {"block-size", required_argument, NULL, 'b'},
    {"depth", required_argument, NULL, 'd'},
    {"workers", required_argument, NULL, 'w'},
    {"poll-us", required_argument, NULL, 'p'},
    {"timeout", required_argument, NULL, 't'},
    {"reopen", no_argument, NULL, 'r'},
    {"file", required_argument, NULL, 'f'},
    {"no-fill", no_argument, NULL, 'n'},
    {"yes", no_argument, NULL, 'y'},
    {"json", no_argument, NULL, 'j'},
    {"help", no_argument, NULL, 'h'},
    {0},
};

struct bench {
    struct load_options load;
    struct load_result result;
    struct loop_options loop;
    const char *path; /* as reports name it */
    const char *workload, *spec;
    uint32_t block_size;
    bool json, help;
};

static volatile sig_atomic_t caught_signal;

static void note_signal(int number)
{
    caught_signal = number;
}

static int load_in_loop(void *arg)
{
    struct bench *bench = arg;
    return load_run(&bench->load, &bench->result) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static bool run_load(struct bench *bench)
{
    /* A signal only ends the workload, so that the scratch folder is still removed. */
    static const int signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2};
    for (size_t i = 0; i < ARRAY_LEN(signals); i++) {
        if (signal(signals[i], note_signal) == SIG_IGN)
            signal(signals[i], SIG_IGN);
    }
    bench->load.interrupted = &caught_signal;

    bool clean = loop_run(&bench->loop, load_in_loop, bench) == EXIT_SUCCESS;
    bool reported = bench->result.measured &&
                    bench_report_load(bench->path, &bench->load, &bench->result, bench->json);
    if (caught_signal) {
        signal(caught_signal, SIG_DFL);
        raise(caught_signal);
    }
    return clean && reported && !bench->result.errors;
}

static bool succeeded(int result, const struct error *error)
{
    if (result < 0)
        log_error("%s", error->text);
    return result >= 0;
}

static bool run_idle(struct bench *bench)
{
    const struct target_options *target = &bench->load.target;
    struct footprint footprint;
    struct error error;
    int result =
        footprint_idle(target->address, target->patience, bench->load.duration, &footprint, &error);
    return succeeded(result, &error) && bench_report_idle(&footprint, bench->json);
}

static bool run_walk(struct bench *bench)
{
    const struct target_options *target = &bench->load.target;
    struct footprint footprint;
    struct error error;
    int result = footprint_walk(target->address, target->patience, &footprint, &error);
    return succeeded(result, &error) && bench_report_walk(&footprint, bench->json);
}

static bool run_read(struct bench *bench)
{
    const struct target_options *target = &bench->load.target;
    struct footprint footprint;
    struct error error;
    int result = footprint_read(target->address, target->patience, &footprint, &error);
    return succeeded(result, &error) && bench_report_read(&footprint, bench->json);
}

static bool run_fio(struct bench *bench)
{
    fio_job_print(stdout, &bench->load);
    if (fflush(stdout) == 0)
        return true;
    log_error("cannot print the job: %s", strerror(errno));
    return false;
}

static const struct benchmark {
    const char *name;
    bool (*run)(struct bench *bench);
    const char *options; /* those of known_options that it takes */
    const char *paths;   /* NULL if it takes none */
} benchmarks[] = {
    {"load", run_load, "vkDCGElSszbdwptrfnyjh",
     "one of --socket-path, --blk-socket-path and --direct"},
    {"fio", run_fio, "lSszbdwh"},
    {"idle", run_idle, "vstjh", "--socket-path"},
    {"walk", run_walk, "vtjh", "--socket-path"},
    {"read", run_read, "vtjh", "--socket-path"},
};

/* These return NULL, or what the option takes if `value` is not that. */

static const char *set_path(struct bench *bench, const char *path, target_open_fn *open,
                            const char *value)
{
    bench->path = path;
    bench->load.open = open;
    bench->load.target.address = value;
    return *value ? NULL : "a path";
}

static const char *set_count(unsigned *out, const char *value)
{
    uint64_t number;
    if (!parse_number(value, 1, TARGET_MAX_LANES, &number))
        return "a number from 1 to 1024";
    *out = (unsigned)number;
    return NULL;
}

static const char *set_duration(uint64_t *out, const char *value)
{
    return parse_seconds(value, out) && *out >= MILLISECOND ? NULL : "seconds, at least 0.001";
}

static const char *set_block_size(uint32_t *out, const char *value)
{
    uint64_t size;
    if (!parse_size(value, &size) || !size || size > TARGET_BUFFER_SIZE ||
        size % TARGET_SECTOR_SIZE)
        return "a multiple of 512, up to 1M";
    *out = (uint32_t)size;
    return NULL;
}

static const char *set_option(struct bench *bench, int option, const char *value)
{
    struct load_options *load = &bench->load;

    switch (option) {
    case 'v':
        return set_path(bench, "virtiofs", target_open_virtiofs, value);
    case 'k':
        return set_path(bench, "blk", target_open_blk, value);
    case 'D':
        return set_path(bench, "direct", target_open_direct, value);
    case 'C':
        load->target.credentials = value;
        return NULL;
    case 'f':
        load->target.file = value;
        return *value && !strchr(value, '/') ? NULL : "a name without a slash";
    case 'l':
        bench->workload = value;
        return NULL;
    case 'S':
        bench->spec = value;
        return NULL;
    case 's':
        return set_duration(&load->duration, value);
    case 't':
        return set_duration(&load->target.patience, value);
    case 'z':
        return parse_size(value, &load->target.size) ? NULL : "a size such as 256M";
    case 'b':
        return set_block_size(&bench->block_size, value);
    case 'd':
        return set_count(&load->target.depth, value);
    case 'w':
        return set_count(&load->target.workers, value);
    case 'p':
        if (!parse_number(value, 0, SECOND / MICROSECOND, &bench->loop.poll_ns))
            return "a number from 0 to 1000000";
        bench->loop.poll_ns *= MICROSECOND;
        return NULL;
    default:
        load->target.overwrite |= option == 'y';
        load->reopens |= option == 'r';
        load->prefilled |= option == 'n';
        load->target.sign |= option == 'G';
        load->target.seal |= option == 'E';
        bench->json |= option == 'j';
        bench->help |= option == 'h';
        return NULL;
    }
}

static int settle_workload(struct bench *bench, struct error *error)
{
    struct workload *workload = &bench->load.workload;
    if (workload_find(bench->workload, workload)) {
        if (bench->spec)
            return error_set(error, -EINVAL, "--spec needs --workload FILE.icf");
    } else if (!strpbrk(bench->workload, "./")) {
        return error_set(error, -EINVAL,
                         "--workload takes db, randread, seqread, seqwrite, fsync, fileserver, "
                         "webserver or FILE.icf, not '%s'",
                         bench->workload);
    } else if (icf_read(bench->workload, bench->spec, workload, error) < 0) {
        return -EINVAL;
    }
    if (bench->block_size && workload->count > 1)
        return error_set(error, -EINVAL, "'%s' is a mix, and takes no --block-size",
                         workload->name);
    if (bench->block_size)
        workload->accesses->size = workload->accesses->alignment = bench->block_size;
    return 0;
}

static int settle_sizes(struct load_options *load, struct error *error)
{
    const struct workload *workload = &load->workload;

    load->target.workers = load->target.workers ?: workload->workers ?: 1;
    load->target.depth = load->target.depth ?: workload->depth ?: 8;
    load->target.size -= load->target.size % workload_grain(workload);
    if (load->target.size < workload_largest(workload))
        return error_set(error, -EINVAL, "--size must hold at least one block of %u bytes",
                         workload_largest(workload));
    if (load->target.workers * load->target.depth > TARGET_MAX_LANES)
        return error_set(error, -EINVAL, "--workers times --depth must not exceed %d",
                         TARGET_MAX_LANES);
    if (workload->syncs && load->target.workers * load->target.depth > 1)
        return error_set(error, -EINVAL, "the fsync workload needs --depth 1, and one worker");
    return 0;
}

static int check_prefilled(const struct load_options *load, struct error *error)
{
    bool disk = load->open == target_open_blk;

    if (load->target.file && (disk || !load->prefilled))
        return error_set(error, -EINVAL, "--file needs --no-fill, and a share or a source");
    if (load->prefilled && !disk && !load->target.file)
        return error_set(error, -EINVAL, "--no-fill needs --file or a disk");
    if (load->prefilled && !load->target.overwrite)
        return error_set(error, -EINVAL, "--no-fill destroys what is there, so it needs --yes");
    return 0;
}

static int check_source(const struct load_options *load, struct error *error)
{
    const struct target_options *target = &load->target;
    struct stack_options options = {.smb = {.sign = target->sign, .seal = target->seal}};
    struct source source;

    if (load->open == target_open_direct)
        return stack_parse_source(target->address, &options, &source, error);
    if (target->credentials || target->sign || target->seal)
        return error_set(error, -EINVAL,
                         "--credentials, --sign and --seal need --direct; a daemon takes its own");
    return 0;
}

static int parse(const struct benchmark *benchmark, int argc, char **argv, struct bench *bench,
                 struct error *error)
{
    unsigned paths = 0;
    for (int option, index = 0;
         (option = next_whole_option(argc, argv, known_options, &index)) >= 0;) {
        if (option == ':')
            return error_set(error, -EINVAL, "%s needs a value", argv[optind - 1]);
        if (option == '?')
            return error_set(error, -EINVAL, "unknown option '%s'", argv[optind - 1]);
        const char *name = known_options[index].name;
        if (!strchr(benchmark->options, option))
            return error_set(error, -EINVAL, "'%s' takes no --%s", benchmark->name, name);
        const char *wanted = set_option(bench, option, optarg);
        if (wanted)
            return error_set(error, -EINVAL, "--%s takes %s, not '%s'", name, wanted, optarg);
        if (bench->help)
            return 0;
        paths += strchr("vkD", option) != NULL;
    }
    if (optind < argc)
        return error_set(error, -EINVAL, "unexpected '%s'", argv[optind]);
    if (benchmark->paths && paths != 1)
        return error_set(error, -EINVAL, "give %s, once", benchmark->paths);
    if (bench->load.reopens && bench->load.open != target_open_virtiofs)
        return error_set(error, -EINVAL, "--reopen needs --socket-path");
    return check_source(&bench->load, error) ?: check_prefilled(&bench->load, error)
               ?: settle_workload(bench, error) ?: settle_sizes(&bench->load, error);
}

static const struct benchmark *find_benchmark(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(benchmarks); i++) {
        if (!strcmp(name, benchmarks[i].name))
            return &benchmarks[i];
    }
    return NULL;
}

int command_bench(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    if (!strcmp(name, "compare"))
        return bench_compare(argv + 2);

    const struct benchmark *benchmark = find_benchmark(name);
    AUTO_FREE struct bench *bench = must_calloc(1, sizeof(*bench));
    struct error error = {"give a benchmark: load, compare, fio, idle, walk or read"};

    bench->load = (struct load_options){
        .target = {.size = 256 * MIB, .patience = 30 * SECOND},
        .duration = 10 * SECOND,
    };
    bench->workload = "db";
    bench->help = !strcmp(name, "--help") || !strcmp(name, "-h");
    if (!bench->help && (!benchmark || parse(benchmark, argc - 1, argv + 1, bench, &error) < 0)) {
        log_error("%s; see 'pvnfs bench --help'", error.text);
        return EXIT_USAGE;
    }
    if (bench->help) {
        fputs(usage, stdout);
        return EXIT_SUCCESS;
    }
    return benchmark->run(bench) ? EXIT_SUCCESS : EXIT_FAILURE;
}
