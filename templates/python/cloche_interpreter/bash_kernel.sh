# shellcheck shell=bash
# The shell's half of bash_kernel.py, which sets the four cloche_*_file variables. "builtin" is
# everywhere because a cell may define a function of any name.
# shellcheck disable=SC2034,SC2154

# cloche_describe COMMAND...: prints what gives a new shell this one's state. COMMAND does so for
# one variable.
cloche_describe() {
    builtin local cloche_name cloche_names
    builtin printf 'cd -- %q\n' "${PWD-}"
    builtin umask -p
    builtin shopt -p
    builtin shopt -po
    builtin eval "cloche_names=($cloche_all_names)"
    for cloche_name in "${cloche_names[@]}"; do
        case $cloche_name in
        BASH_ENV | cloche_undo) "$@" "$cloche_name" ;;
        BASH | BASH_* | BASHOPTS | BASHPID | SHELLOPTS | DIRSTACK | FUNCNAME | GROUPS | HISTCMD) ;;
        EPOCHSECONDS | EPOCHREALTIME | LINENO | PIPESTATUS | RANDOM | SRANDOM | _) ;;
        UID | EUID | PPID | cloche_*) ;;
        *) "$@" "$cloche_name" ;;
        esac
    done
    builtin declare -f
    builtin alias -p
}

# A shell that exits inside a function still has the local variables. Each unset uncovers the one
# that was hidden, so the global one is printed last.
cloche_declare_outermost() {
    [[ -R $1 ]] && builtin return
    builtin declare -p "$1"
    while builtin unset -v "$1" && [[ ! -R $1 ]] && builtin declare -p "$1" >/dev/null; do
        builtin printf 'unset -v %s\n' "$1"
        builtin declare -p "$1"
    done
}

# cloche_save STATUS COMMAND...
cloche_save() {
    cloche_options=${-//[^eux]/}
    builtin set +eux
    {
        cloche_describe "${@:2}"
        builtin printf '\n# status %d\n' "$1"
    } >|"$cloche_state_file"
}

cloche_finish() {
    cloche_save "$1" builtin declare -p
    builtin printf . >>"$cloche_reply_file"
}

cloche_wait() {
    builtin local TMOUT=
    builtin read -r -n 1 _ <"$cloche_start_file"
}

# Only by prefix can bash list its variables without a subshell.
# shellcheck disable=SC2016
builtin printf -v cloche_all_names '"${!%s@}" ' {A..Z} {a..z} _
builtin shopt -s expand_aliases
builtin trap 'builtin exit 130' INT
builtin trap '{ cloche_save $? cloche_declare_outermost; } 2>/dev/null' EXIT
