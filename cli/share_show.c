/* `pvnfs share show`: what QEMU and libvirt must be told of a share. */
#include "cli/daemon_program.h"
#include "cli/report.h"
#include "cli/share.h"
#include "core/error.h"
#include "core/log.h"
#include "proto/control.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    TAG_MAX = 36
};

/* Gives `text` with each character of `special` replaced by the string at its place in `by`. */
static char *replace(const char *text, const char *special, const char *const *by)
{
    char *out = must_calloc(strlen(text) + 1, sizeof("&apos;")), *end = out;
    for (; *text; text++) {
        const char *found = strchr(special, *text);
        end = stpcpy(end, found ? by[found - special] : (char[]){*text, '\0'});
    }
    return out;
}

static char *for_xml(const char *text)
{
    return replace(text, "&<>'", (const char *[]){"&amp;", "&lt;", "&gt;", "&apos;"});
}

static json_t *qemu_arguments(const json_t *share, const char *tag)
{
    AUTO_FREE char *path = replace(text_of(share, "socket_path"), ",", (const char *[]){",,"});
    AUTO_FREE char *plain_tag = replace(tag, ",", (const char *[]){",,"});
    const char *name = text_of(share, "name");

    return json_pack(
        "[so so]", "-chardev", json_sprintf("socket,id=pvnfs-%s,path=%s", name, path), "-device",
        json_sprintf("vhost-user-fs-pci,chardev=pvnfs-%s,tag=%s,queue-size=1024", name, plain_tag));
}

static json_t *filesystem_element(const char *source, const char *tag)
{
    AUTO_FREE char *target = for_xml(tag);
    return json_sprintf("<filesystem type='mount'>\n"
                        "  <driver type='virtiofs' queue='1024'/>\n"
                        "%s"
                        "  <target dir='%s'/>\n"
                        "</filesystem>\n",
                        source, target);
}

static json_t *by_socket(const json_t *share, const char *tag)
{
    AUTO_FREE char *path = for_xml(text_of(share, "socket_path"));
    AUTO_FREE char *source = must_printf("  <source socket='%s'/>\n", path);
    return filesystem_element(source, tag);
}

static json_t *by_directory(const json_t *share, const char *tag)
{
    AUTO_FREE char *program = daemon_program();
    AUTO_FREE char *binary = for_xml(program);
    AUTO_FREE char *path = for_xml(text_of(share, "directory"));
    AUTO_FREE char *source =
        must_printf("  <binary path='%s'/>\n  <source dir='%s'/>\n", binary, path);
    return *path ? filesystem_element(source, tag) : json_null();
}

static void print_for_shell(const json_t *words)
{
    const json_t *word;
    size_t index;

    json_array_foreach(words, index, word)
    {
        const char *text = json_string_value(word), *rest = text;
        while (isalnum((unsigned char)*rest) || (*rest && strchr("-_./,=:+@", *rest)))
            rest++;
        AUTO_FREE char *quoted = replace(text, "'", (const char *[]){"'\\''"});
        printf(*rest ? "'%s'%c" : "%s%c", quoted, index + 1 < json_array_size(words) ? ' ' : '\n');
    }
}

static void print_all(const json_t *forms, const char *tag)
{
    puts(
        "QEMU, with the guest's memory as SIZE:\n\n"
        "-object memory-backend-memfd,id=memory,size=SIZE,share=on -machine memory-backend=memory");
    print_for_shell(json_object_get(forms, "qemu"));
    printf("\nlibvirt, in <domain>:\n\n"
           "<memoryBacking><source type='memfd'/><access mode='shared'/></memoryBacking>\n\n"
           "and in <devices>:\n\n%s",
           text_of(forms, "libvirt"));
    if (*text_of(forms, "launched"))
        printf("\nor, for libvirt to launch pvnfsd:\n\n%s", text_of(forms, "launched"));
    fputs("\nIn the guest:\n\n", stdout);
    json_t *mount = json_pack("[sssss]", "mount", "-t", "virtiofs", tag, "/mnt");
    print_for_shell(mount);
    json_decref(mount);
}

static int print_form(const json_t *forms, const char *format)
{
    const json_t *form = json_object_get(forms, format);
    if (json_is_null(form)) {
        log_error("libvirt can launch pvnfsd only for a share that has a 'directory'");
        return EXIT_FAILURE;
    }
    if (json_is_array(form))
        print_for_shell(form);
    else
        fputs(json_string_value(form), stdout);
    return EXIT_SUCCESS;
}

static bool is_tag(const char *text)
{
    char escaped[TAG_MAX + 1];
    escape_text(escaped, sizeof(escaped), text);
    return *text && !strcmp(escaped, text);
}

int share_show(struct control_arguments *arguments)
{
    AUTO_FREE char *given_tag = control_take_value(arguments, "--tag");
    AUTO_FREE char *format = control_take_value(arguments, "--format");
    json_t *share;

    if (!control_expect(arguments, 2, 2, "share"))
        return EXIT_USAGE;
    const char *tag = given_tag ?: arguments->rest.at[1];
    if (!is_tag(tag)) {
        log_error("give --tag a text of 1 to %d bytes", TAG_MAX);
        return EXIT_USAGE;
    }
    if (format && strcmp(format, "qemu") != 0 && strcmp(format, "libvirt") != 0 &&
        strcmp(format, "launched") != 0) {
        log_error("--format takes qemu, libvirt or launched");
        return EXIT_USAGE;
    }
    int status = share_look_up(arguments, &share);
    if (status)
        return status;

    json_t *forms =
        json_pack("{si so so so}", "schema", CONTROL_SCHEMA, "qemu", qemu_arguments(share, tag),
                  "libvirt", by_socket(share, tag), "launched", by_directory(share, tag));
    if (arguments->json)
        print_json(forms);
    else if (format)
        status = print_form(forms, format);
    else
        print_all(forms, tag);
    json_decref(forms);
    json_decref(share);
    return finish_report(status);
}
