/* Runs a fuzz target on each file of a folder, with any compiler. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fuzz.h"

static bool replay(const char *path)
{
    achar_input input;
    if (achar_input_open_path(&input, path, NULL) != ACHAR_OK)
        return false;
    uint8_t *data = malloc(input.size);
    bool read = data && achar_input_read(&input, 0, data, input.size, NULL) == ACHAR_OK;
    if (read)
        (void)LLVMFuzzerTestOneInput(data, input.size);
    free(data);
    achar_input_close(&input);
    return read;
}

int main(int argc, char **argv)
{
    DIR *listing = argc == 2 && chdir(argv[1]) == 0 ? opendir(".") : NULL;
    if (!listing) {
        (void)fputs("usage: replay FOLDER\n", stderr);
        return EXIT_FAILURE;
    }
    size_t count = 0, replayed = 0;
    for (const struct dirent *file; (file = readdir(listing));) {
        if (file->d_name[0] == '.')
            continue;
        (void)fprintf(stderr, "%s\n", file->d_name);
        count++;
        replayed += replay(file->d_name);
    }
    (void)closedir(listing);
    return count && replayed == count ? EXIT_SUCCESS : EXIT_FAILURE;
}
