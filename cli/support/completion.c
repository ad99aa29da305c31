#include "support/completion.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "tensor/numbers.h"

typedef enum value_kind {
    ANYTHING,
    FILES,
    FOLDERS,
    WORDS,
} value_kind;

/* `value` is what the help calls an option's value or an operand. */
static value_kind kind_of(const char *value)
{
    if (!strcmp(value, "FOLDER"))
        return FOLDERS;
    if (!strcmp(value, "FILE"))
        return FILES;
    bool is_literal = islower((unsigned char)value[strspn(value, "[=")]);
    return is_literal || !strcmp(value, "T") ? WORDS : ANYTHING;
}

static void print_words(const char *value)
{
    if (strcmp(value, "T") != 0) {
        for (const char *at = value + strspn(value, "[="); *at && *at != ']'; at++)
            (void)putchar(*at == '|' ? ' ' : *at);
        return;
    }
    for (achar_type type = 0; type < ACHAR_NAMED_TYPES; type++)
        if (achar_can_cast(achar_dtype_of(type)))
            (void)printf("%s ", achar_dtype_of(type)->name);
}

static bool takes_folders(const cli_command *command)
{
    return kind_of(command->operands) == FOLDERS;
}

static void print_bash_flags(const cli_option *options)
{
    for (const cli_option *option = options; option->name; option++)
        (void)printf(" --%s", option->name);
}

/* Prints a branch of the `case` for each option that has a value. */
static void print_bash_values(const char *command, const cli_option *options)
{
    static const char *const actions[] = {
        [ANYTHING] = "", [FILES] = "compopt -o default", [FOLDERS] = "compopt -o dirnames"};
    for (const cli_option *option = options; option->name; option++) {
        if (!option->value)
            continue;
        (void)printf("    '%s --%s='", command, option->name);
        if (!cli_is_optional(option))
            (void)printf(" | '%s --%s'", command, option->name);
        value_kind kind = kind_of(option->value);
        if (kind == WORDS) {
            (void)fputs(") words='", stdout);
            print_words(option->value);
            (void)puts("' ;;");
        } else {
            (void)printf(") %s ;;\n", actions[kind]);
        }
    }
}

void cli_print_bash_completion(const cli_program *program)
{
    (void)puts(
        "_achar() {\n"
        "    local word=${COMP_WORDS[COMP_CWORD]} flag=${COMP_WORDS[COMP_CWORD - 1]} words=\n"
        "    # Bash makes three words of --flag=value.\n"
        "    if [[ $word == = ]]; then\n"
        "        flag+== word=\n"
        "    elif [[ $flag == = ]]; then\n"
        "        flag=${COMP_WORDS[COMP_CWORD - 2]}=\n"
        "    fi\n"
        "    local command=${COMP_WORDS[1]}\n"
        "    if [[ $command == -* ]]; then command=; fi\n"
        "    if ((COMP_CWORD == 1)); then command= flag=; fi\n"
        "    case \"$command $flag\" in");
    (void)fputs("    ' ') words='--help", stdout);
    print_bash_flags(program->options);
    for (size_t i = 0; i < program->count; i++)
        (void)printf(" %s", program->commands[i]->name);
    (void)puts("' ;;");
    print_bash_values("", program->options);
    for (size_t i = 0; i < program->count; i++) {
        const cli_command *command = program->commands[i];
        print_bash_values(command->name, command->options);
        (void)printf("    '%s '*) [[ $word == -* ]] && words='", command->name);
        print_bash_flags(command->options);
        print_bash_flags(cli_common_options);
        (void)printf("' || compopt -o %s ;;\n", takes_folders(command) ? "dirnames" : "default");
    }
    (void)puts("    esac\n"
               "    COMPREPLY=($(compgen -W \"$words\" -- \"$word\"))\n"
               "}\n"
               "complete -F _achar achar");
}

/* Prints text for the inside of a specification in single quotes. */
static void print_zsh_text(const char *text)
{
    for (const char *at = text; *at; at++) {
        if (*at == '\'')
            (void)fputs("'\\''", stdout);
        else
            (void)printf("%s%c", strchr("[]:\\", *at) ? "\\" : "", *at);
    }
}

static void print_zsh_options(const cli_option *options)
{
    static const char *const actions[] = {
        [ANYTHING] = " ", [FILES] = "_files", [FOLDERS] = "_files -/"};
    for (const cli_option *option = options; option->name; option++) {
        const char *value = option->value;
        if (!value)
            (void)printf(" \\\n        '--%s[", option->name);
        else
            (void)printf(" \\\n        '*--%s=%s[", option->name,
                         cli_is_optional(option) ? "-" : "");
        print_zsh_text(option->help);
        (void)printf("]%s", !value ? "" : cli_is_optional(option) ? "::value:" : ":value:");
        value_kind kind = value ? kind_of(value) : ANYTHING;
        if (kind == WORDS) {
            (void)putchar('(');
            print_words(value);
            (void)putchar(')');
        } else if (value) {
            (void)fputs(actions[kind], stdout);
        }
        (void)putchar('\'');
    }
}

void cli_print_zsh_completion(const cli_program *program)
{
    (void)puts("#compdef achar\n\nlocal -a commands=(");
    for (size_t i = 0; i < program->count; i++) {
        (void)printf("    '%s:", program->commands[i]->name);
        print_zsh_text(program->commands[i]->summary);
        (void)puts("'");
    }
    (void)fputs(")\nif ((CURRENT == 2)) || [[ $words[2] == -* ]]; then\n"
                "    _arguments '1: :{_describe command commands}' '--help[list the commands]'",
                stdout);
    print_zsh_options(program->options);
    (void)puts("\n    return\nfi\nshift words\n((CURRENT--))\ncase $words[1] in");
    for (size_t i = 0; i < program->count; i++) {
        const cli_command *command = program->commands[i];
        (void)printf("%s)\n    _arguments -S '*:file:_files%s'", command->name,
                     takes_folders(command) ? " -/" : "");
        print_zsh_options(command->options);
        print_zsh_options(cli_common_options);
        (void)puts(" ;;");
    }
    (void)puts("esac");
}
