# SPDX-License-Identifier: MIT OR Apache-2.0
# shellcheck shell=bash
#
# What the tests of other hosts share, beyond scripts/lib.sh.

# shellcheck source-path=SCRIPTDIR source=../lib.sh
. "$(dirname -- "${BASH_SOURCE[0]}")/../lib.sh"

HOSTS_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/fclab-test
DEBIAN_KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg

need_packages() {
    try_packages "$@"
    require_packages "$@"
}

# debian_apt SUITE PROGRAM ARGS: apt-get or apt-cache on one suite of Debian, whatever this machine
# runs. It has package lists of its own, and needs no root.
debian_apt() {
    local state=$HOSTS_CACHE/apt/$1
    mkdir -p "$state/lists/partial"
    echo "deb [arch=amd64 signed-by=$DEBIAN_KEYRING] http://deb.debian.org/debian $1 main" >"$state/sources.list"
    "$2" -qq -o "Dir::State=$state" -o Dir::State::status=/dev/null -o "Dir::Cache=$state" \
        -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=- \
        -o "APT::Sandbox::User=$(id -un)" "${@:3}" </dev/null
}

debian_update() {
    need_packages "$DEBIAN_KEYRING:debian-archive-keyring"
    debian_apt "$1" apt-get update >&2
}

# debian_unpack SUITE DIR PACKAGE...: unpacks packages and what they depend on, unless DIR exists.
debian_unpack() (
    [[ ! -d $2 ]] || return 0
    debian_update "$1"
    rm -rf "$2.partial" && mkdir -p "$2.partial/partial" && cd "$2.partial" || return
    debian_apt "$1" apt-get install --download-only --no-install-recommends -o "Dir::Cache::Archives=$PWD" \
        "${@:3}" >&2 || return
    for package in *.deb; do
        dpkg-deb -x "$package" . && rm "$package" || return
    done
    mv "$2.partial" "$2"
)

# test_program NAME: builds the tests, and prints the path of the test program with that name.
test_program() {
    repo_cargo test --release --locked --workspace --no-run --message-format json |
        jq -r --arg name "$1" 'select(.target.name == $name and .target.kind == ["test"]).executable' |
        grep .
}

# require_tests PROGRAM NAME...: a test program passes over a name that it does not know.
require_tests() {
    local name all
    all=$("$1" --list)
    for name in "${@:2}"; do
        grep -qxF "$name: test" <<<"$all" || die "there is no test $name"
    done
}
