#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "achar.h"
#include "base/checked.h"
#include "support/command.h"
#include "support/print.h"
#include "support/progress.h"

static const cli_command *const commands[] = {
    &cli_ls_command,     &cli_info_command, &cli_show_command,    &cli_log_command,
    &cli_verify_command, &cli_diff_command, &cli_convert_command, &cli_repair_command,
};

static void print_help(FILE *stream)
{
    (void)fputs("usage: achar COMMAND [OPTIONS] ...\n\n"
                "Reads achar archives, torch files, safetensors, sharded models, .npz and .npy,\n"
                "and runs nothing that is in them.\n\ncommands:\n",
                stream);
    for (size_t i = 0; i < ACHAR_COUNT(commands); i++)
        (void)fprintf(stream, "  %-8s %-10s %s\n", commands[i]->name, commands[i]->operands,
                      commands[i]->summary);
    (void)fputs("\n`achar COMMAND --help` lists a command's options, such as --json.\n"
                "`achar --version` prints the version.\n"
                "Exit status: 0 fine, 1 the files differ or are damaged, 2 could not do it.\n",
                stream);
}

static int dispatch(int argc, char **argv)
{
    if (argc == 0) {
        print_help(stderr);
        return CLI_FAILED;
    }
    if (!strcmp(argv[0], "--help") || !strcmp(argv[0], "-h") || !strcmp(argv[0], "help")) {
        print_help(stdout);
        return CLI_FINE;
    }
    if (!strcmp(argv[0], "--version")) {
        cli_say("achar %s", achar_version());
        return CLI_FINE;
    }
    for (size_t i = 0; i < ACHAR_COUNT(commands); i++)
        if (!strcmp(argv[0], commands[i]->name))
            return cli_run(commands[i], argc, argv);
    return cli_refuse("there is no command '%s'; see `achar --help`", cli_redact(argv[0]).text);
}

/* Every shard of a model is open at once. */
static void allow_many_files(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &limit);
    }
}

int main(int argc, char **argv)
{
    allow_many_files();
    (void)signal(SIGXFSZ, SIG_IGN); /* so that the write fails, and its file is removed */
    int status = dispatch(argc - 1, argv + 1);
    cli_reraise_signal();
    return cli_flush() ? status : CLI_FAILED;
}
