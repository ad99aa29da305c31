/* Parses a command's options and prints its help. */
#include "support/command.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "support/print.h"

enum {
    FIRST_OPTION = 256, /* past every short option */
    JSON = FIRST_OPTION + CLI_MOST_OPTIONS,
    PROCEED = -1,
};

static int argument_of(const cli_option *option)
{
    if (!option->value)
        return no_argument;
    return *option->value == '[' ? optional_argument : required_argument;
}

static void print_option(const cli_option *option)
{
    char usage[64];
    (void)snprintf(usage, sizeof usage, "--%s%s%s", option->name,
                   argument_of(option) == required_argument ? " " : "",
                   option->value ? option->value : "");
    cli_say("  %-19s %s", usage, option->help);
}

static int print_help(const cli_command *command)
{
    cli_say("usage: achar %s [OPTIONS] %s", command->name, command->operands);
    if (command->other_form)
        cli_say("       achar %s [OPTIONS] %s", command->name, command->other_form);
    (void)printf("\n%s\n\noptions:\n", command->details);
    for (size_t i = 0; i < CLI_MOST_OPTIONS && command->options[i].name; i++)
        print_option(&command->options[i]);
    print_option(&(cli_option){.name = "json", .help = "report as JSON"});
    print_option(&(cli_option){.name = "help", .help = "show this text"});
    return CLI_FINE;
}

static const char *form_of(const cli_command *command, const cli_call *call)
{
    for (size_t i = 0; command->other_form && i < CLI_MOST_OPTIONS; i++) {
        const char *flag = command->other_form + strlen("--");
        if (call->options[i].count &&
            achar_text_is((achar_text){flag, strcspn(flag, " ")}, command->options[i].name))
            return command->other_form;
    }
    return command->operands;
}

static int parse(const cli_command *command, int argc, char **argv, cli_call *call)
{
    struct option known[CLI_MOST_OPTIONS + 3] = {{.name = "json", .val = JSON},
                                                 {.name = "help", .val = 'h'}};
    for (int i = 0; i < CLI_MOST_OPTIONS && command->options[i].name; i++)
        known[i + 2] = (struct option){.name = command->options[i].name,
                                       .has_arg = argument_of(&command->options[i]),
                                       .val = FIRST_OPTION + i};
    for (int found; (found = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
        if (found == 'h')
            return print_help(command);
        if (found == ':')
            return cli_refuse("%s needs a value", argv[optind - 1]);
        if (found == '?' && optopt > 0 && optopt < FIRST_OPTION)
            return cli_refuse("%s has no option -%c; see `achar %s --help`", command->name, optopt,
                              command->name);
        if (found == '?')
            return cli_refuse("%s has no option %s; see `achar %s --help`", command->name,
                              cli_redact(argv[optind - 1]).text, command->name);
        if (found == JSON) {
            call->json = true;
        } else {
            cli_values *values = &call->options[found - FIRST_OPTION];
            values->at[values->count++] = optarg ? optarg : "";
        }
    }
    call->operand_count = (size_t)(argc - optind);
    const char *form = form_of(command, call);
    size_t least = form == command->operands && strchr(form, ' ') ? 2 : 1;
    if (call->operand_count < least ||
        (call->operand_count > least && !achar_ends_with(form, "...")))
        return cli_refuse("usage: achar %s [OPTIONS] %s", command->name, form);
    call->operands = argv + optind;
    /* Refusing a URL here keeps its secrets out of every later message. A NAME is no path. */
    for (int i = optind; i < argc - (strstr(command->operands, "NAME") != NULL); i++)
        if (strstr(argv[i], "://") && access(argv[i], F_OK) != 0)
            return cli_refuse("'%s' is a URL, and the command takes only local files",
                              cli_redact(argv[i]).text);
    return PROCEED;
}

int cli_run(const cli_command *command, int argc, char **argv)
{
    const char **room = achar_alloc_array((size_t)argc * CLI_MOST_OPTIONS, sizeof *room);
    if (!room)
        return cli_refuse("out of memory");
    cli_call call = {0};
    for (size_t i = 0; i < CLI_MOST_OPTIONS; i++)
        call.options[i].at = room + i * (size_t)argc;
    int status = parse(command, argc, argv, &call);
    if (status == PROCEED)
        status = command->run(&call);
    achar_free((void *)room);
    return status;
}
