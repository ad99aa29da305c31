/* Parses a command's options and prints its help. */
#include "support/command.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "support/nearest.h"
#include "support/print.h"

enum {
    FIRST_OPTION = 256, /* past every short option */
    JSON = FIRST_OPTION + CLI_MOST_OPTIONS,
    PROCEED = -1,
};

const cli_option cli_common_options[] = {
    {"json", NULL, "report as JSON"},
    {"help", NULL, "show the command's usage and options"},
    {0},
};

static int argument_of(const cli_option *option)
{
    if (!option->value)
        return no_argument;
    return cli_is_optional(option) ? optional_argument : required_argument;
}

cli_usage cli_usage_of(const cli_option *option)
{
    cli_usage usage;
    (void)snprintf(usage.text, sizeof usage.text, "--%s%s%s", option->name,
                   argument_of(option) == required_argument ? " " : "",
                   option->value ? option->value : "");
    return usage;
}

static void print_options(const cli_option *options)
{
    for (const cli_option *option = options; option->name; option++)
        cli_say("  %-19s %s", cli_usage_of(option).text, option->help);
}

static int print_help(const cli_command *command)
{
    cli_say("usage: achar %s [OPTIONS] %s", command->name, command->operands);
    if (command->other_form)
        cli_say("       achar %s [OPTIONS] %s", command->name, command->other_form);
    (void)printf("\n%s\n\noptions:\n", command->details);
    print_options(command->options);
    print_options(cli_common_options);
    return CLI_FINE;
}

/* `argument` is the whole word, such as --selcet=x or -json. */
static int refuse_option(const cli_command *command, const struct option *known,
                         const char *argument)
{
    size_t dashes = strspn(argument, "-"), end = strcspn(argument, "=");
    cli_nearest nearest = {.typed = {argument + dashes, end - dashes}};
    for (const struct option *option = known; option->name; option++)
        cli_consider(&nearest, option->name);
    if (nearest.word && dashes == 2 && achar_text_is(nearest.typed, nearest.word))
        return cli_refuse("--%s takes no value", nearest.word);
    if (nearest.word)
        return cli_refuse("%s has no option %.*s; did you mean --%s?", command->name, (int)end,
                          argument, nearest.word);
    return cli_refuse("%s has no option %s; see `achar %s --help`", command->name,
                      cli_redact(argument).text, command->name);
}

static const char *form_of(const cli_command *command, const cli_call *call)
{
    for (size_t i = 0; command->other_form && command->options[i].name; i++) {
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
    for (int i = 0; command->options[i].name; i++)
        known[i + 2] = (struct option){.name = command->options[i].name,
                                       .has_arg = argument_of(&command->options[i]),
                                       .val = FIRST_OPTION + i};
    for (int found; (found = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
        if (found == 'h')
            return print_help(command);
        if (found == ':')
            return cli_refuse("%s needs a value", argv[optind - 1]);
        if (found == '?') {
            /* getopt has not yet passed a word such as -json, since more letters are to come. */
            const char *next = argv[optind];
            bool is_next = optopt && next && next[0] == '-' && next[1] == optopt && next[2];
            return refuse_option(command, known, is_next ? next : argv[optind - 1]);
        }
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
