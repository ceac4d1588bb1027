# shellcheck shell=bash
# For login shells, in which E2B's SDKs run every command.

# /etc/profile has replaced PATH. `pip install --user` puts scripts in this folder.
case :$PATH: in
*:/home/user/.local/bin:*) ;;
*) PATH=/home/user/.local/bin:$PATH ;;
esac

# A cache that root had begun would be closed to `user`.
if [ "${USER:-}" = root ]; then
    [ "${XDG_CACHE_HOME:-}" != /tmp/.cache ] || XDG_CACHE_HOME=/root/.cache
    [ "${MPLCONFIGDIR:-}" != /tmp/.cache/matplotlib ] || MPLCONFIGDIR=/root/.cache/matplotlib
fi
