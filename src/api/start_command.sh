# shellcheck shell=sh
# The warm-up command of a template that an SDK has built. It leaves $start running, and tries
# $ready until that succeeds. Both run in login shells, as on E2B.

# E2B installs the programs that the SDKs' ready commands use. These functions stand in for those
# that an image lacks, as far as wait_for_port, wait_for_process and wait_for_url need them.
# shellcheck disable=SC2016 # for the login shell to expand
stand_ins='
command -v ss >/dev/null || ss() {
    for wanted; do :; done
    for table in tcp tcp6 udp udp6; do
        [ ! -r /proc/net/$table ] || while read -r _ address _ state _; do
            case $table:$state in tcp*:0A | udp*:07) port=:$((0x${address##*:})) ;; *) continue ;; esac
            case $wanted in "$port" | [!:]* | "") echo "$table LISTEN *$port " ;; esac
        done </proc/net/$table
    done
}
command -v pgrep >/dev/null || pgrep() (
    for wanted; do :; done
    for file in /proc/[0-9]*/comm; do
        read -r name 2>/dev/null <"$file" && case $name in *"$wanted"*) exit 0 ;; esac
    done
    exit 1
)
command -v curl >/dev/null || curl() (
    for url; do :; done
    url=${url#http://}
    host=${url%%/*}
    path=${url#"$host"}
    case $host in *:*) ;; *) host=$host:80 ;; esac
    if [ "$*" != "${*%\{http_code\}*}" ] && [ "$url" = "${url#*://}" ]; then
        if [ -n "${BASH:-}" ]; then
            exec 3<>"/dev/tcp/${host%:*}/${host##*:}" || exit
            printf "GET %s HTTP/1.0\r\nHost: %s\r\n\r\n" "${path:-/}" "$host" >&3
            read -r _ status _ <&3 && echo "$status"
            exit
        elif command -v wget >/dev/null; then
            wget -S -O /dev/null "http://$url" 2>&1 | while read -r version status _; do
                case $version in HTTP/*) echo "$status" && exit ;; esac
            done
            exit
        fi
    fi
    echo "the ready command needs curl, which the image lacks; install it, or use wait_for_port" >&2
    kill "$CLOCHE_WAITING"
)
'

shell=$(command -v bash || echo /bin/sh)
export CLOCHE_LOGIN_PATH="$PATH"
"$shell" -l -c "${start?}" &
started=$!
until CLOCHE_WAITING=$$ "$shell" -l -c "$stand_ins${ready?}"; do
    # Not kill -0, which fails as well when the command has become root.
    if [ "$started" ] && [ ! -d "/proc/$started" ]; then
        wait "$started" || exit
        started=
    fi
    sleep 0.2
done
