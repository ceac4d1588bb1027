# shellcheck shell=bash
# Runs steps side by side, each as soon as those that it needs have finished, and shows how far they
# have got. Source it after lib.sh.

step_names=()
declare -A step_titles step_needs step_states step_began running_steps

# add_step NAME "NEEDED_NAME..." TITLE: its work is done by `SCRIPT --step NAME`, where SCRIPT is
# the one that calls run_steps.
add_step() {
    step_names+=("$1")
    step_needs[$1]=$2 step_titles[$1]=$3 step_states[$1]=waiting
}

clock() {
    printf '%d:%02d' $(($1 / 60)) $(($1 % 60))
}

# A line that stays, in place of the one that show_progress keeps rewriting.
announce() {
    [ ! -t 1 ] || printf '\r\e[K'
    printf '[%5s] %s\n' "$(clock "$SECONDS")" "$*"
}

# show_progress FINISHED_COUNT
show_progress() {
    local name line
    [ -t 1 ] || return 0
    line="$1 of ${#step_names[@]} steps done; working on"
    for name in "${running_steps[@]}"; do
        line+=" $name ($(clock $((SECONDS - step_began[$name]))))"
    done
    printf '\r\e[?7l[%5s] %s\e[K\e[?7h' "$(clock "$SECONDS")" "$line" # cut, and not wrapped
}

# start_ready_steps SCRIPT LOG_FOLDER
start_ready_steps() {
    local name needed
    for name in "${step_names[@]}"; do
        [ "${step_states[$name]}" = waiting ] || continue
        for needed in ${step_needs[$name]}; do
            [ "${step_states[$needed]}" = finished ] || continue 2
        done
        announce "Started:  ${step_titles[$name]}"
        # A shell has its background jobs ignore Ctrl-C.
        env --default-signal=INT,QUIT "$1" --step "$name" >"$2/$name.log" 2>&1 </dev/null &
        running_steps[$!]=$name step_states[$name]=running step_began[$name]=$SECONDS
    done
}

# run_steps SCRIPT LOG_FOLDER. After a failure, the steps that are running go on to their end, since
# the next attempt keeps their work and since apt must not be cut short.
run_steps() {
    local pid name finished=0 failed=()
    rm -rf "$2" && mkdir -p "$2"
    trap 'wait; exit 130' INT
    start_ready_steps "$@"
    while [ -n "${running_steps[*]}" ]; do
        show_progress "$finished"
        sleep 0.1
        for pid in "${!running_steps[@]}"; do
            ! kill -0 "$pid" 2>/dev/null || continue
            name=${running_steps[$pid]}
            unset "running_steps[$pid]"
            if wait "$pid"; then
                step_states[$name]=finished finished=$((finished + 1))
                announce "Finished: ${step_titles[$name]} ($finished of ${#step_names[@]}," \
                    "in $(clock $((SECONDS - step_began[$name]))))"
            else
                failed+=("$2/$name.log")
                announce "FAILED:   ${step_titles[$name]}. Its last lines were:"
                tail -n 20 "$2/$name.log" | sed 's/^/        /'
            fi
        done
        [ ${#failed[@]} -gt 0 ] || start_ready_steps "$@"
    done
    trap - INT
    [ ${#failed[@]} -eq 0 ] ||
        die "a step failed; see ${failed[*]}. When you run this again, it keeps what has finished."
}
