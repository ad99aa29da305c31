#include "support/manual.h"

#include <stdio.h>
#include <string.h>

#include "achar.h"

/* Prints text as roff, and ends the line. What the help puts in backquotes is bold. */
static void print_text(const char *text)
{
    bool is_bold = false;
    for (const char *at = text; *at; at++) {
        if (*at == '.' && (at == text || at[-1] == '\n'))
            (void)fputs("\\&", stdout);
        if (*at == '`')
            (void)fputs((is_bold = !is_bold) ? "\\fB" : "\\fR", stdout);
        else if (strchr("\\-'", *at))
            (void)fputs(*at == '-' ? "\\-" : *at == '\\' ? "\\e" : "\\(aq", stdout);
        else
            (void)putchar(*at);
    }
    (void)putchar('\n');
}

static void print_options(const cli_option *options)
{
    for (const cli_option *option = options; option->name; option++) {
        (void)fputs(".TP\n.B ", stdout);
        print_text(cli_usage_of(option).text);
        print_text(option->help);
    }
}

static void print_form(const cli_command *command, const char *operands)
{
    (void)printf(".B achar %s\n[OPTIONS] ", command->name);
    print_text(operands);
    (void)puts(".br");
}

void cli_print_manual(const cli_program *program)
{
    const cli_command *const *end = program->commands + program->count;
    (void)printf(".TH ACHAR 1 \"\" \"achar %s\" \"User Commands\"\n.nh\n.ad l\n.SH NAME\n"
                 "achar \\- list, check, compare, convert and repair checkpoints\n.SH SYNOPSIS\n",
                 achar_version());
    for (const cli_command *const *each = program->commands; each < end; each++) {
        print_form(*each, (*each)->operands);
        if ((*each)->other_form)
            print_form(*each, (*each)->other_form);
    }
    (void)puts(".B achar\nOPTION\n.SH DESCRIPTION");
    print_text(program->about);
    (void)puts(".SH OPTIONS\nEvery command takes these:");
    print_options(cli_common_options);
    (void)puts(".PP\nThese take the place of a command:");
    print_options(program->options);
    (void)puts(".SH COMMANDS");
    for (const cli_command *const *each = program->commands; each < end; each++) {
        (void)printf(".SS %s ", (*each)->name);
        print_text((*each)->operands);
        print_text((*each)->details);
        print_options((*each)->options);
    }
    (void)puts(".SH EXIT STATUS");
    print_text(program->statuses);
}
