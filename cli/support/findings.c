#include "support/findings.h"

#include "syntax/json/write.h"

void cli_put_text_or_null(achar_buffer *json, const char *text)
{
    if (text)
        achar_json_put_text(json, text);
    else
        achar_buffer_put_text(json, "null");
}

void cli_put_findings(achar_buffer *json, const achar_finding *findings, size_t count)
{
    achar_buffer_put_byte(json, '[');
    for (size_t i = 0; i < count; i++) {
        achar_buffer_put_text(json, i ? ",\n {\"name\":" : "\n {\"name\":");
        cli_put_text_or_null(json, findings[i].tensor);
        achar_buffer_put_text(json, ",\"message\":");
        achar_json_put_text(json, findings[i].message);
        achar_buffer_put_byte(json, '}');
    }
    achar_buffer_put_byte(json, ']');
}
