# shellcheck shell=bash
# Runs cells in this one shell. Each comes on descriptor 3: its variables as quoted words, then its
# code, each ending with a NUL.

cloche_set_variables() {
    local pair
    cloche_undo=
    for pair; do
        cloche_undo+="unset ${pair%%=*}; $(declare -p "${pair%%=*}" 2>/dev/null)"$'\n'
        export "${pair?}"
    done
}

shopt -s expand_aliases
trap 'return 130 2>/dev/null' INT
while IFS= read -r -d '' -u 3 cloche_words && IFS= read -r -d '' -u 3 cloche_code; do
    eval "cloche_set_variables $cloche_words"
    # shellcheck source=/dev/null
    source /dev/fd/4 3>&- 4<<<"$cloche_code"
    cloche_status=$?
    eval "$cloche_undo"
    if [ "$cloche_status" -ne 0 ]; then
        printf '{"type":"error","name":"ExitStatus","value":"%d","traceback":""}\n' "$cloche_status" >&3
    fi
    echo '{"type":"done"}' >&3
done
