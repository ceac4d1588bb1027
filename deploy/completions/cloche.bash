# shellcheck shell=bash
# Completes from cloche's own help, and otherwise with files.

# A row in a list of commands has a name, two spaces or more, and a sentence.
_cloche_names() {
    sed -n 's/^  \([a-z][a-z]*\)   *[A-Z].*/\1/p'
}

_cloche_subcommands() {
    "$1" "$2" --help 2>/dev/null | sed -n '/^Subcommands:/,/^$/p' | _cloche_names
}

_cloche() {
    local word=${COMP_WORDS[COMP_CWORD]} command=("${COMP_WORDS[@]:1:1}") choices=

    if [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " == *" -- "* ]]; then
        choices=
    elif [ "$COMP_CWORD" -eq 1 ]; then
        choices=$("$1" --help | _cloche_names)
    elif [[ $word == -* ]]; then
        if _cloche_subcommands "$1" "${command[0]}" | grep -qxF -- "${COMP_WORDS[2]}"; then
            command+=("${COMP_WORDS[2]}")
        fi
        choices=$("$1" "${command[@]}" --help 2>/dev/null | sed -n 's/^  \(--[a-z-]*\) .*/\1/p')
    elif [ "$3" = --isolation ]; then
        choices="auto microvm gvisor container"
    elif [ "$COMP_CWORD" -eq 2 ]; then
        choices=$(_cloche_subcommands "$1" "${command[0]}")
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _cloche cloche
