# shellcheck shell=bash
# For the scripts that try Cloche in a Debian that has nothing else installed. Source it after lib.sh.

# Sets $work to a new folder, which is removed when the script ends. It lies beneath build/, so that
# files of this checkout can be linked into it.
make_work_folder() {
    mkdir -p build
    work=$(mktemp -d "$PWD/build/clean-root.XXXXXX")
    trap 'rm -rf --one-file-system "$work"' EXIT
}

# make_root FOLDER RELEASE [MMDEBSTRAP_OPTION...]: the least Debian that has apt.
make_root() {
    install_mmdebstrap
    unshare --mount mmdebstrap --quiet --mode=root --variant=apt --aptopt='Acquire::Retries "3"' \
        --dpkgopt=force-unsafe-io "${@:3}" "$2" "$1"
}

# share_mirrors FOLDER: gives a root the host's resolver, certificates and settings for mirrors.
share_mirrors() {
    local path
    for path in /etc/{pip.conf,hosts,resolv.conf,apt/apt.conf.d,ssl/certs/ca-certificates.crt} \
        /usr/local/share/ca-certificates; do
        [ ! -e "$path" ] || cp -RL --parents --remove-destination "$path" "$1"
    done
}

# share_templates FOLDER STATE_FOLDER: puts links to those templates in the root's own state folder.
share_templates() {
    install -d -m 700 "$1/root/.local/state/cloche"
    cp --archive --link "$2"/{images,templates} "$1/root/.local/state/cloche"
}

# in_root FOLDER COMMAND...: with none of this host's settings for Cloche. The folder becomes the root
# of a mount namespace, since a process in a mere chroot cannot make a user namespace.
in_root() {
    # shellcheck disable=SC2016 # for that shell to expand
    unshare --mount bash -ec '
        mount --bind "$0" "$0"
        cd "$0"
        for folder in dev proc sys; do mount --rbind /$folder $folder; done
        pivot_root . .
        umount --lazy .
        cd /
        unset CLOCHE_HOME CLOCHE_RUNSC CLOCHE_KERNEL XDG_STATE_HOME XDG_CACHE_HOME TMPDIR
        HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin exec "$@"' "$@"
}
