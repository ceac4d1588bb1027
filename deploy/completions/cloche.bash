# shellcheck shell=bash
# Completes from cloche's own help, and otherwise with files.

_cloche() {
    local word=${COMP_WORDS[COMP_CWORD]} command=("${COMP_WORDS[@]:1:1}") choices=

    [[ ${COMP_WORDS[*]:1:2} != template\ @(build|import) ]] || command+=("${COMP_WORDS[2]}")
    if [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " == *" -- "* ]]; then
        choices=
    elif [ "$COMP_CWORD" -eq 1 ]; then
        choices=$("$1" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\) .*/\1/p')
    elif [[ $word == -* ]]; then
        choices=$("$1" "${command[@]}" --help 2>/dev/null | sed -n 's/^  \(--[a-z-]*\) .*/\1/p')
    elif [ "$3" = --isolation ]; then
        choices="auto microvm gvisor container"
    elif [ "$COMP_CWORD" -eq 2 ]; then
        choices=$("$1" "${command[0]}" --help 2>/dev/null |
            sed -n "s/^\(Usage:\)\? *cloche ${command[0]//[^a-z]/} \([a-z]\+\).*/\2/p")
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _cloche cloche
