/* What `verify` and `repair` found, as JSON. */
#ifndef ACHAR_CLI_FINDINGS_H
#define ACHAR_CLI_FINDINGS_H

#include "read/reader.h"

void cli_put_text_or_null(achar_buffer *json, const char *text);

/* An array of {"name": ..., "message": ...}. */
void cli_put_findings(achar_buffer *json, const achar_finding *findings, size_t count);

#endif
