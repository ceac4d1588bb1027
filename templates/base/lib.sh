# shellcheck shell=bash
# What the recipes of `base` and of its children share.

# debian ARGUMENT...: mmdebstrap, with more patience for the mirror.
debian() {
    # In a mount namespace, so that an interrupted build leaves no mount behind.
    unshare --mount mmdebstrap --aptopt='Acquire::Retries "3"' "$@"
}

# run_npm ROOT ARGUMENT...: runs the npm in ROOT, since the host need not have one. It gets the
# host's resolver and certificates, and its variables for a proxy or a registry.
run_npm() {
    local root=$1 bundle
    shift
    mkdir -p "$root/tmp/npm"
    for bundle in /etc/{ssl/certs/ca-certificates,pki/tls/certs/ca-bundle}.crt "${NODE_EXTRA_CA_CERTS:-}"; do
        [ ! -f "$bundle" ] || cat "$bundle"
    done >"$root/tmp/npm/certificates"
    # shellcheck disable=SC2016 # for that shell to expand
    unshare --mount sh -ec '
        for file in /etc/resolv.conf /etc/hosts; do
            [ -e "$0$file" ] || : >"$0$file"
            [ ! -e "$file" ] || mount --bind "$file" "$0$file"
        done
        PATH=/usr/local/bin:/usr/bin exec /usr/sbin/chroot "$0" env "$@"' "$root" \
        HOME=/tmp/npm TMPDIR=/tmp/npm NODE_EXTRA_CA_CERTS=/tmp/npm/certificates \
        npm --loglevel=error --no-audit --no-fund --no-update-notifier --ignore-scripts "$@"
    rm -rf "$root/tmp/npm"
}

# share_usr_local ROOT: lets the group `staff` install there, as Debian once did. `user` is in that
# group in a session, where it has sudo too, and not in `cloche run`.
share_usr_local() {
    local staff
    staff=$(awk -F: '$1 == "staff" { print $3 }' "$1/etc/group")
    find "$1/usr/local" -type d -exec chgrp "$staff" {} + -exec chmod 00775 {} +
}
