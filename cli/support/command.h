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

typedef struct cli_option {
    const char *name;  /* without its dashes */
    const char *value; /* what the help calls its value; NULL if none, and "[=V]" if optional */
    const char *help;
} cli_option;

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
    cli_option options[CLI_MOST_OPTIONS]; /* besides --json and --help */
    int (*run)(const cli_call *call);     /* returns the exit status */
} cli_command;

/* The option's last value, or NULL if it was not given. */
static inline const char *cli_value(const cli_call *call, int option)
{
    const cli_values *values = &call->options[option];
    return values->count ? values->at[values->count - 1] : NULL;
}

/* Parses the arguments and runs the command. argv[0] is the command's name. */
int cli_run(const cli_command *command, int argc, char **argv);

extern const cli_command cli_ls_command, cli_info_command, cli_show_command, cli_log_command,
    cli_verify_command, cli_diff_command, cli_convert_command, cli_repair_command;

#endif
