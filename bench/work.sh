#!/usr/bin/env bash
# work.sh JOB: does one job in the `python` template, on the source tree in source.tar beside it.
# Prints the microseconds that the job took, without its preparation and the check of its result.
set -euo pipefail
cd "$(dirname "$0")"
export PATH=/usr/local/bin:/usr/bin:/bin LANG=C.UTF-8 PYTHONDONTWRITEBYTECODE=1

timed() {
    local began=${EPOCHREALTIME/./}
    "$@" >&2
    echo $((${EPOCHREALTIME/./} - began))
}

git_add() {
    tar --extract --file ../source.tar --no-same-owner
    git init --quiet
    timed git add --all --force
    [ "$(git ls-files | wc -l)" = "$(tar --list --file ../source.tar | grep -cv '/$')" ]
}

pip_install() {
    python3 -m venv --system-site-packages --without-pip env
    timed env/bin/python -m pip install --quiet --no-index --no-cache-dir --ignore-installed \
        --disable-pip-version-check /usr/share/python-wheels/setuptools-*.whl
    env/bin/python -c 'import setuptools; print(setuptools.__file__)' | grep -q "^$PWD/env/"
}

# NumPy's own tests of reading tables, less a few that only compute, for seconds.
test_suite() {
    timed pytest --quiet --noconftest -p no:cacheprovider --basetemp=tmp --junit-xml=report.xml \
        --pyargs numpy.lib.tests.test_loadtxt -k 'not chunksize' 2>log
    grep -Eq 'errors="0" failures="0" skipped="[0-9]" tests="[0-9]{3}"' report.xml
}

c_build() {
    tar --extract --file ../source.tar --no-same-owner src/base
    local sources=(src/base/{buffer,error,gitignore,io,paths,process,text,units,walk}.c)
    timed make --silent CFLAGS='-O2 -D_GNU_SOURCE -Isrc' "${sources[@]/%.c/.o}"
    [[ $(nm src/base/walk.o) == *' T walk_dir'* ]]
}

mkdir job
trap 'cd .. && rm -rf job' EXIT
cd job
"$1"
