/* The `achar` program. `python -m achar` runs the same commands, and has a delegate that reads. */
#include <string.h>

#include "formats/delegated/delegate.h"
#include "support/command.h"
#include "support/print.h"

enum {
    LONGEST_LINE = 380 /* that an error's message has room for */
};

/* This process's command line, for Python. It is made before getopt reorders the arguments. */
static achar_buffer line;

static void put_quoted(const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789_@%+=:,./-";
    bool is_plain = *word && *word != '=' && !word[strspn(word, plain)];
    achar_buffer_put_text(&line, is_plain ? " " : " '");
    for (; *word; word++)
        achar_buffer_put_text(&line, *word == '\'' ? "'\\''" : (char[]){*word, '\0'});
    achar_buffer_put_text(&line, is_plain ? "" : "'");
}

static achar_status refer_to_python(achar_reader *reader, const char *what, achar_error *err)
{
    (void)reader;
    const char *command = achar_buffer_text(&line);
    if (!command || line.size > LONGEST_LINE)
        command = "run this command with `python -m achar` in place of `achar`";
    return achar_refer_to_python(what, command, err);
}

int main(int argc, char **argv)
{
    achar_buffer_put_text(&line, "python -m achar");
    for (int i = 1; i < argc && line.size <= LONGEST_LINE; i++)
        put_quoted(cli_redact(argv[i]).text);
    achar_delegate = refer_to_python;
    return cli_main(argc, argv);
}
