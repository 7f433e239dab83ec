#include "stack/source.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <string.h>

#define V4 (NFS_VERSION_4_2 | NFS_VERSION_4_1)
#define ANY (V4 | NFS_VERSION_3)

static void nfs_sources_in_every_spelling(void **state)
{
    static const struct {
        const char *text, *host, *path;
        unsigned port, mount_port, versions;
    } cases[] = {
        {"nfs://filer/vol/a", "filer", "/vol/a", 0, 0, ANY},
        {"NFS://filer:/", "filer", "/", 0, 0, ANY},
        {"nfs://[::1]:20/a//b/./?version=4", "::1", "/a/b", 20, 0, V4},
        {"nfs://h/a%20b%3f?version=3&nfsport=1&mountport=2", "h", "/a b?", 1, 2, NFS_VERSION_3},
        {"nfs://h/a?version=4.1&", "h", "/a", 0, 0, NFS_VERSION_4_1},
        {"filer:/vol/100%", "filer", "/vol/100%", 0, 0, ANY},
        {"[fe80::1]:/a", "fe80::1", "/a", 0, 0, ANY},
    };
    struct source source;
    struct error error;

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_int_equal(source_parse(cases[i].text, &source, &error), 0);
        assert_int_equal(source.kind, SOURCE_NFS);
        assert_string_equal(source.nfs.host, cases[i].host);
        assert_string_equal(source.nfs.path, cases[i].path);
        assert_int_equal(source.nfs.port, cases[i].port);
        assert_int_equal(source.nfs.mount_port, cases[i].mount_port);
        assert_int_equal(source.nfs_versions, cases[i].versions);
    }
}

static void anything_else_is_a_directory(void **state)
{
    static const char *const paths[] = {".", "/", "/srv/a:/b", "./h:/x", "backup:2"};
    struct source source;
    struct error error;

    for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
        assert_int_equal(source_parse(paths[i], &source, &error), 0);
        assert_int_equal(source.kind, SOURCE_LOCAL);
        assert_string_equal(source.directory, paths[i]);
    }
}

static void mistakes_are_named(void **state)
{
    static const char *const cases[][2] = {
        {"", "give a local directory"},
        {"nfs://filer", "path is missing"},
        {"nfs:///a", "host is missing"},
        {"nfs://h:0/a", "not a port"},
        {"nfs://h:65536/a", "not a port"},
        {"nfs://::1/a", "brackets"},
        {"nfs://[::1/a", "not a host"},
        {"nfs://me@h/a", "no user name"},
        {"nfs://h/a/../b", "'..'"},
        {"nfs://h/%00", "escape"},
        {"nfs://h/a?version=4.0", "not supported"},
        {"nfs://h/a?vers=3", "unknown option"},
        {"http://h/a", "unknown scheme"},
        {"h:/a?version=3", "need a URL"},
    };
    struct source source;
    struct error error;

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_int_equal(source_parse(cases[i][0], &source, &error), -EINVAL);
        if (!strstr(error.text, cases[i][1]))
            fail_msg("%s", error.text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nfs_sources_in_every_spelling),
        cmocka_unit_test(anything_else_is_a_directory),
        cmocka_unit_test(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
