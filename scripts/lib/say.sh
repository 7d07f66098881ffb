# shellcheck shell=bash
# Messages to whoever runs a script.

say() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
    say "$@"
    exit 2
}
