#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "achar.h"
#include "base/budget.h"
#include "base/checked.h"
#include "support/command.h"
#include "support/completion.h"
#include "support/manual.h"
#include "support/nearest.h"
#include "support/print.h"
#include "support/progress.h"

static const cli_command *const commands[] = {
    &cli_ls_command,     &cli_info_command, &cli_show_command,    &cli_log_command,
    &cli_verify_command, &cli_diff_command, &cli_convert_command, &cli_repair_command,
};

static const cli_program program = {
    .about = "Reads achar archives, torch files, safetensors, sharded models, .npz, .npy,\n"
             "pickles, joblib dumps, torch's distributed checkpoints, TorchScript, .pt2 and\n"
             "stable-baselines3 files, and runs nothing that is in them.",
    .statuses = "0 fine, 1 the files differ or are damaged, 2 could not do it.",
    .options =
        (const cli_option[]){
            {"version", NULL, "print the version"},
            {"print", "man|bash|zsh", "print the manual page, or a shell's completion script"},
            {0},
        },
    .commands = commands,
    .count = ACHAR_COUNT(commands),
};

static void print_help(FILE *stream)
{
    (void)fprintf(stream, "usage: achar COMMAND [OPTIONS] ...\n\n%s\n\ncommands:\n", program.about);
    for (size_t i = 0; i < ACHAR_COUNT(commands); i++)
        (void)fprintf(stream, "  %-8s %-10s %s\n", commands[i]->name, commands[i]->operands,
                      commands[i]->summary);
    (void)fputs("\n`achar COMMAND --help` lists a command's options, such as --json.\n", stream);
    for (const cli_option *option = program.options; option->name; option++)
        (void)fprintf(stream, "`achar %s`: %s.\n", cli_usage_of(option).text, option->help);
    (void)fprintf(stream, "Exit status: %s\n", program.statuses);
}

static int print_file(const char *kind)
{
    if (!strcmp(kind, "man"))
        cli_print_manual(&program);
    else if (!strcmp(kind, "bash"))
        cli_print_bash_completion(&program);
    else if (!strcmp(kind, "zsh"))
        cli_print_zsh_completion(&program);
    else
        return cli_refuse("--print takes man, bash or zsh");
    return CLI_FINE;
}

static int refuse_command(const char *name)
{
    cli_nearest command = {.typed = achar_text_over(name + strspn(name, "-"))}, flag = command;
    for (size_t i = 0; i < ACHAR_COUNT(commands); i++)
        cli_consider(&command, commands[i]->name);
    cli_consider(&flag, "help");
    for (const cli_option *option = program.options; option->name; option++)
        cli_consider(&flag, option->name);
    bool is_flag = flag.word && (!command.word || flag.distance < command.distance);
    if (is_flag || command.word)
        return cli_refuse("there is no command '%s'; did you mean %s%s?", cli_redact(name).text,
                          is_flag ? "--" : "", is_flag ? flag.word : command.word);
    return cli_refuse("there is no command '%s'; see `achar --help`", cli_redact(name).text);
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
    if (!strcmp(argv[0], "--print"))
        return print_file(argc == 2 ? argv[1] : "");
    if (!strncmp(argv[0], "--print=", strlen("--print=")))
        return print_file(argv[0] + strlen("--print="));
    for (size_t i = 0; i < ACHAR_COUNT(commands); i++)
        if (!strcmp(argv[0], commands[i]->name))
            return cli_run(commands[i], argc, argv);
    return refuse_command(argv[0]);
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

int cli_main(int argc, char **argv)
{
    allow_many_files();
    (void)signal(SIGXFSZ, SIG_IGN); /* so that the write fails, and its file is removed */
    achar_budget_begin();
    int status = dispatch(argc - 1, argv + 1);
    cli_reraise_signal();
    status = cli_flush() ? status : CLI_FAILED;
    return achar_budget_end(ACHAR_OK, NULL) == ACHAR_OK ? status : CLI_FAILED;
}
