"""The trust gate decides what a load may do when `trust` is not `True`.

A name that needs no trust has a `Rule`, whose checks are called in its place. `trust` finds the
rule, `gate` applies it to each step of the stream, and `costs` bounds the work that a file can ask.
`wildcards` says what `"pkg.*"` covers, and `hazards` which names an error must not suggest.
"""
