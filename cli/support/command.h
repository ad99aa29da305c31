/* Defines the interface of a command. Each has a file in commands/ and a row in main.c. */
#ifndef ACHAR_CLI_COMMAND_H
#define ACHAR_CLI_COMMAND_H

#include <stdbool.h>
#include <stddef.h>

/* Exit statuses. */
enum {
    CLI_FINE = 0,
    CLI_FAULTS = 1, /* the files differ or are damaged */
    CLI_FAILED = 2, /* could not do what was asked */
};

enum {
    CLI_MOST_OPTIONS = 32
};

/* The help, the manual page and the shells' completion are all made from these. */
typedef struct cli_option {
    const char *name; /* without its dashes */
    /* What the help calls its value; NULL if none, and "[=V]" if optional. The shells complete
     * FILE, FOLDER, T for a floating-point type, and lowercase choices such as "one|two". */
    const char *value;
    const char *help;
} cli_option;

static inline bool cli_is_optional(const cli_option *option)
{
    return *option->value == '[';
}

typedef struct cli_usage {
    char text[64];
} cli_usage;

cli_usage cli_usage_of(const cli_option *option); /* --dtype T */

/* --json and --help. Every array of options ends with one that has no name. */
extern const cli_option cli_common_options[];

/* One value for each use of an option. A flag's value is "". */
typedef struct cli_values {
    const char **at;
    size_t count;
} cli_values;

typedef struct cli_call {
    char *const *operands;
    size_t operand_count;
    bool json;
    cli_values options[CLI_MOST_OPTIONS]; /* indexed like cli_command.options */
} cli_call;

typedef struct cli_command {
    const char *name;
    const char *operands;   /* "FILE", "FILE..." for one or more, or two words such as "IN OUT" */
    const char *other_form; /* such as "--in-place FILE...": the operands if that flag is given */
    const char *summary;
    const char *details;
    cli_option options[CLI_MOST_OPTIONS + 1]; /* besides the common ones */
    int (*run)(const cli_call *call);         /* returns the exit status */
} cli_command;

typedef struct cli_program {
    const char *about, *statuses;
    const cli_option *options; /* those that take the place of a command */
    const cli_command *const *commands;
    size_t count;
} cli_program;

/* The option's last value, or NULL if it was not given. */
static inline const char *cli_value(const cli_call *call, int option)
{
    const cli_values *values = &call->options[option];
    return values->count ? values->at[values->count - 1] : NULL;
}

/* Runs a command line, and returns the exit status. It changes how the process handles signals. */
int cli_main(int argc, char **argv);

/* Parses the arguments and runs the command. argv[0] is the command's name. */
int cli_run(const cli_command *command, int argc, char **argv);

extern const cli_command cli_ls_command, cli_info_command, cli_show_command, cli_log_command,
    cli_verify_command, cli_diff_command, cli_convert_command, cli_repair_command;

#endif
