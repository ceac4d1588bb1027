# shellcheck shell=bash
# Shared by the scripts in this folder. Leaves the shell in the top of the checkout.

set -euo pipefail
umask 022 # a sandbox's user must be able to read what is built
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Downloads and tools that are slow to make, shared between checkouts.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/cloche
# shellcheck disable=SC2034 # for those scripts
tools=$cache/venv
programs=$cache/programs-v3
released_commit=da0fbf8
# shellcheck disable=SC2034
released=$cache/released-$released_commit

step() {
    printf '\n==> %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "$(basename "$0")" "$*" >&2
    exit 1
}

# Runs the calling script again under sudo, unless it is root already.
need_root() {
    [ "$(id -u)" -ne 0 ] || return 0
    command -v sudo >/dev/null || die "sandboxes need root; run this as root"
    exec sudo --preserve-env=CLOCHE_HOME,CLOCHE_RUNSC,CLOCHE_KERNEL "scripts/$(basename "$0")" "$@"
}

install_packages() {
    local missing=() package
    if ! command -v dpkg-query >/dev/null; then
        echo "Not Debian or Ubuntu: assuming that the equivalents of these are installed: $*" >&2
        return 0
    fi
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    step "Installing ${missing[*]}"
    mkdir -p "$cache"
    (
        flock 9 # steps that run side by side take turns
        apt-get update -qq || true # one dead source must not stop us; the install says what it lacks
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" 9>&-
    ) 9>"$cache/apt.lock"
}

# For the steps that unpack Debian's packages into a folder of their own.
install_mmdebstrap() {
    install_packages mmdebstrap debian-archive-keyring ca-certificates mount
}

compiler_packages=(gcc libc6-dev meson ninja-build pkgconf cpio)
library_packages=(libjansson-dev libseccomp-dev nettle-dev libgmp-dev libssl-dev libhttp-parser-dev
    libsqlite3-dev zlib1g-dev libidn2-dev libunistring-dev libarchive-dev libcurl4-openssl-dev
    libexpat1-dev libxxhash-dev)
# What Cloche runs, apart from the microvm tier.
program_packages=(e2fsprogs git python3-pip skopeo zstd)

install_build_packages() {
    install_mmdebstrap
    install_packages "${compiler_packages[@]}" "${library_packages[@]}" "${program_packages[@]}"
}

# install_python FOLDER REQUIREMENTS
install_python() {
    install_packages python3-venv
    cmp -s "$2" "$1/requirements.txt" && return 0
    step "Installing $2"
    python3 -m venv --clear "$1"
    "$1/bin/pip" install --quiet --requirement "$2"
    cp "$2" "$1/requirements.txt"
}

# Real servers and clients, from conda-forge. Debian's would start services, or do not exist.
install_programs() {
    [ ! -e "$programs/installed" ] || return 0
    command -v micromamba >/dev/null ||
        die "Nomad, SeaweedFS, PostgreSQL, Node and Java come from conda-forge; put micromamba on PATH"
    step "Installing Nomad, SeaweedFS, PostgreSQL, Node and Java from conda-forge"
    rm -rf "$programs"
    micromamba create --quiet --yes --prefix "$programs" --override-channels --channel conda-forge \
        'nomad>=1.11' seaweedfs postgresql nodejs openjdk
    touch "$programs/installed"
}

# install_node FOLDER PACKAGE_JSON, with the Node of install_programs.
install_node() {
    ! cmp -s "$2" "$1/installed" || return 0
    step "Installing $2"
    install -D -m 644 "$2" "$1/package.json"
    PATH=$programs/bin:$PATH npm install --prefix "$1" --ignore-scripts --silent
    cp "$2" "$1/installed"
}

# Puts npm on PATH, and exactly the packages of the console's lock file in console/node_modules.
install_console_packages() {
    PATH=$PATH:$programs/bin
    command -v npm >/dev/null || install_packages npm
    ! cmp -s console/package-lock.json console/node_modules/.installed || return 0
    step "Installing the console's packages"
    npm --prefix console ci --include=dev --prefer-offline --no-audit --no-fund --loglevel=error >&2
    cp console/package-lock.json console/node_modules/.installed
}

# compile FOLDER [MESON_OPTION...]
compile() {
    step "Building $1/cloche"
    [ -f "$1/build.ninja" ] || meson setup "$@" >/dev/null
    ninja -C "$1" --quiet
}

# build FOLDER [MESON_OPTION...]: with all that Cloche looks for beside itself.
build() {
    compile "$@"
    [ -n "${CLOCHE_RUNSC:-}" ] || scripts/install-gvisor "$1"
    [ -n "${CLOCHE_KERNEL:-}" ] || scripts/install-kernel "$1"
    scripts/install-console "$1"
}

build_for_package() {
    build build/package --prefix=/usr -Dstrip=true
}

# What the microvm tier runs on the host. QEMU stands in for KVM where there is none.
install_microvm_packages() {
    [ "$(uname -m)" != x86_64 ] || install_packages erofs-utils qemu-system-x86
}

# Every tier, with Cloche's own gVisor.
set_up() {
    install_build_packages
    install_microvm_packages
    build build
    step "Preparing the templates"
    build/cloche template build
}
