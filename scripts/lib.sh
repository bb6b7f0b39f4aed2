# SPDX-License-Identifier: MIT OR Apache-2.0
# shellcheck shell=bash
#
# What the scripts share. Source it, and then call:
#
#   set_up [--test | --bench]  installs what is missing, or exits with 125
#   set_up_arm64      the same for --arch arm64, and exports FCLAB_RUST
#   fclab_binary      builds fclab and prints its path
#   set_up_python     installs drgn, pytest and the linters in $PYTHON_TOOLS
#   set_up_debian_kernel  unpacks Debian's kernel there
#   repo_actionlint   runs actionlint on the workflows, installing it if need be
#   repo_cargo ARGS   runs a recent enough cargo in the checkout
#   step NAME COMMAND runs one of several checks; finish_steps then exits with 1 if any failed
#
# Nothing here reads stdin, or changes the caller's directory or other exported variables.

FCLAB_ROOT=$(CDPATH='' cd -P -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)

# Each is NAME:PACKAGE. NAME is a program, a C header, a library or a path, and PACKAGE is Debian's.
BINARY_NEEDS=(gcc:gcc objcopy:binutils stdio.h:libc6-dev)
BUILD_NEEDS=(
    "${BINARY_NEEDS[@]}" make:make flex:flex bison:bison bc:bc perl:perl patch:patch tar:tar
    awk:gawk cmp:diffutils find:findutils xz:xz-utils lz4:lz4 gelf.h:libelf-dev
)
TEST_NEEDS=(
    sparse:sparse shellcheck:shellcheck busybox:busybox jq:jq python3:python3
    gnu/stubs-32.h:libc6-dev-i386 pahole:dwarves /usr/share/doc/python3-venv:python3-venv
    gdb:gdb tshark:tshark curl:curl openssl:openssl openssl/aes.h:libssl-dev git:git zstd:zstd
    clang:clang rsync:rsync sqlite3:sqlite3 crun:crun runc:runc cmake:cmake g++:g++ ld.lld:lld
    ld.gold:binutils-gold sqlite3.h:libsqlite3-dev zlib.h:zlib1g-dev
    jemalloc/jemalloc.h:libjemalloc-dev mimalloc.h:libmimalloc-dev depmod:kmod
    iperf3:iperf3 event2/event.h:libevent-dev mpirun:openmpi-bin pgrep:procps
    /usr/share/doc/libopenmpi-dev:libopenmpi-dev
)
ARM64_NEEDS=(
    aarch64-linux-gnu-gcc:gcc-aarch64-linux-gnu qemu-system-aarch64:qemu-system-arm
    aarch64-linux-gnu/stdio.h:libc6-dev-arm64-cross
)
ARM64_TARGET=aarch64-unknown-linux-gnu
SLIRP_NEED=libslirp.so.0:libslirp0
QEMU_NEED=qemu-system-x86_64:qemu-system-x86
SOURCE_NEED=/usr/src/linux-source-6.12.tar.xz:linux-source-6.12

say() {
    printf 'fclab: %s\n' "$*" >&2
}

die() {
    say "$@"
    exit 125
}

# Asks on the terminal, since stdin may be meant for the guest. Without a terminal, it is a no.
confirm() {
    local answer
    [[ -t 2 ]] && { : </dev/tty; } 2>/dev/null || return 1
    printf 'fclab: %s [y/N] ' "$1" >&2
    read -r answer </dev/tty && [[ $answer == [yY]* ]]
}

# --- Packages

is_installed() {
    case $1 in
    /*) [[ -e $1 ]] ;;
    aarch64-linux-gnu/*.h) "${1%%/*}-gcc" -E -include "${1#*/}" -x c /dev/null >/dev/null 2>&1 ;;
    *.h)
        [[ -e /usr/include/$1 || -e /usr/include/x86_64-linux-gnu/$1 ]] ||
            gcc -E -include "$1" -x c /dev/null >/dev/null 2>&1
        ;;
    # Debian has it where only root's PATH leads.
    runc | depmod) PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null ;;
    *.so.*) [[ $(PATH=$PATH:/usr/sbin:/sbin ldconfig -p) == *"$1 "* ]] ;;
    *) command -v "$1" >/dev/null ;;
    esac
}

# Sets the array `missing` to the packages of those NAME:PACKAGE pairs that are not installed.
find_missing() {
    local need
    missing=()
    for need; do
        is_installed "${need%:*}" || [[ " ${missing[*]} " == *" ${need##*:} "* ]] || missing+=("${need##*:}")
    done
}

release_name() {
    sed -n 's/^VERSION_CODENAME=//p' /etc/os-release 2>/dev/null
}

# apt-get, unattended, through the caller's array `sudo`.
apt_get() {
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qy --no-install-recommends "$@" \
        </dev/null >&2
}

# Debian 12 has the kernel source only in its security suite, which a root made by debootstrap
# does not list. This uses the suite once, and leaves apt's configuration as it is.
apt_install_from_security() {
    local list options
    [[ $(release_name) == bookworm ]] || return 1
    list=$(mktemp --suffix=.list) || return 1
    say "looking for $1 in Debian's security suite"
    echo 'deb http://deb.debian.org/debian-security bookworm-security main' >"$list"
    options=(-o "Dir::Etc::SourceList=$list" -o Dir::Etc::SourceParts=-)
    options+=(-o APT::Get::List-Cleanup=0)
    if apt_get "${options[@]}" update; then
        apt_get "${options[@]}" install "$1" || true
    fi
    rm -f -- "$list"
}

# Installs as many of these Debian packages as it can. If it may not, it says what to run.
apt_install() {
    local sudo=() tools=() prefix='' who=' as root' package
    if ! command -v apt-get >/dev/null; then
        say "install what these Debian packages hold with your package manager: $*"
        say "docs/guides/installing.md has their names on Fedora, RHEL, Arch and openSUSE"
        return
    fi
    if (($(id -u) != 0)); then
        command -v sudo >/dev/null && sudo=(sudo) prefix='sudo ' who=''
        if [[ -z $prefix ]] || ! confirm "install $* with sudo?"; then
            say "packages are missing; run$who: ${prefix}apt-get update && ${prefix}apt-get install $*"
            return
        fi
    fi
    say "installing $*"
    # A fresh system has no package lists, and stale ones name files that are gone.
    apt_get update || say "apt-get update failed; trying with the old lists"
    # One package that this release lacks must not hold back the others. Often that is the source.
    for package; do
        [[ $package == "${SOURCE_NEED##*:}" ]] || tools+=("$package")
    done
    if ((${#tools[@]})) && ! apt_get install "${tools[@]}"; then
        for package in "${tools[@]}"; do
            apt_get install "$package" || true
        done
    fi
    if ((${#tools[@]} < $#)); then
        apt_get install "${SOURCE_NEED##*:}" || apt_install_from_security "${SOURCE_NEED##*:}"
    fi
}

# Installs what the NAME:PACKAGE pairs need, as far as it can, and leaves the rest in `missing`.
try_packages() {
    find_missing "$@"
    if ((${#missing[@]})); then
        apt_install "${missing[@]}" || true
        find_missing "$@"
    fi
}

require_packages() {
    find_missing "$@"
    ((${#missing[@]} == 0)) || die "still missing: ${missing[*]}; install that and try again"
}

# The verifier reads clang's IR, which differs between versions.
set_up_second_clang() {
    local missing
    try_packages clang-19:clang-19
    ((${#missing[@]} == 0))
}

# A /dev/kvm without either flag is a software hypervisor's, which cannot boot Linux.
has_kvm() {
    [[ -r /dev/kvm && -w /dev/kvm && $(</proc/cpuinfo) =~ \ (vmx|svm)\  ]]
}

# Sets the array `guest_needs` to what booting a guest takes, beyond the build tools.
find_guest_needs() {
    guest_needs=()
    has_kvm || guest_needs=("$QEMU_NEED")
    [[ -z ${FCLAB_KERNEL_SOURCE-} ]] || return 0
    if [[ -z ${FCLAB_KERNEL_MIRROR-} && $(release_name) =~ ^(bookworm|trixie)$ ]]; then
        guest_needs+=("$SOURCE_NEED")
    else
        guest_needs+=(curl:curl /etc/ssl/certs:ca-certificates)
    fi
}

# --- Rust

rust_version() {
    sed -n 's/^rust-version *= *"\(.*\)"/\1/p' "$FCLAB_ROOT/Cargo.toml"
}

# Succeeds if the cargo that PATH leads to is at least version $1.
cargo_is_at_least() {
    local found major minor
    found=$(RUSTUP_AUTO_INSTALL=0 cargo --version 2>/dev/null </dev/null) || return 1
    [[ $found =~ ^cargo\ ([0-9]+)\.([0-9]+) ]] || return 1
    IFS=. read -r major minor _ <<<"$1"
    ((BASH_REMATCH[1] * 1000 + BASH_REMATCH[2] >= major * 1000 + minor))
}

# Goes to the checkout, so that its cargo configuration applies, and selects the first toolchain
# that will do: the one on PATH, rustup's default, or the one that install_rust adds.
# Call it in a subshell.
enter_rust() {
    local wanted variable default_home=~/.cargo
    for variable in CARGO_TARGET_DIR CARGO_HOME; do
        [[ ${!variable:-/} == /* ]] || export "$variable=$PWD/${!variable}"
    done
    cd "$FCLAB_ROOT" || return
    wanted=$(rust_version)
    cargo_is_at_least "$wanted" && return
    PATH=${CARGO_HOME:-$default_home}/bin:$PATH
    cargo_is_at_least "$wanted" && return
    export RUSTUP_TOOLCHAIN=$wanted
    cargo_is_at_least "$wanted"
}

# Adds a toolchain. The user's default toolchain and shell profile stay as they are.
install_rust() {
    local wanted command
    wanted=$(rust_version)
    if command -v rustup >/dev/null; then
        command="rustup toolchain install $wanted --profile minimal --no-self-update"
    else
        command="curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s --"
        command+=" -y --no-modify-path --profile minimal --default-toolchain $wanted"
    fi
    (($(id -u) == 0)) || confirm "Rust $wanted or later is needed; run \`$command\`?" ||
        die "Rust $wanted or later is needed; run: $command"
    if [[ $command == curl* ]]; then
        try_packages curl:curl /etc/ssl/certs:ca-certificates
        require_packages curl:curl
    fi
    say "installing Rust $wanted"
    if ! bash -o pipefail -c "$command" </dev/null >&2 || ! cargo_is_at_least "$wanted"; then
        die "Rust $wanted or later is needed, and this failed: $command"
    fi
}

repo_cargo() (
    enter_rust || install_rust
    exec cargo "$@"
)

set_up_rust_checks() (
    enter_rust || install_rust
    { cargo fmt --version && cargo clippy --version; } </dev/null >/dev/null 2>&1 && return
    command -v rustup >/dev/null || die "rustfmt and clippy are missing; install them as you did Rust"
    rustup component add rustfmt clippy </dev/null >&2 ||
        die "rustfmt and clippy are missing, and this failed: rustup component add rustfmt clippy"
)

# --- Entry points

set_up() {
    local needs=("${BUILD_NEEDS[@]}") guest_needs missing
    [[ ${1-} != --test ]] || needs+=("${TEST_NEEDS[@]}" "$SLIRP_NEED")
    # Tests and instruction counts need QEMU on any host.
    if [[ -n ${1-} ]] || ! has_kvm; then
        needs+=("$QEMU_NEED")
    fi
    find_guest_needs
    try_packages "${needs[@]}" "${guest_needs[@]}"
    if [[ " ${missing[*]} " == *" ${SOURCE_NEED##*:} "* ]]; then
        say "going on without ${SOURCE_NEED##*:}; \`scripts/fclab kernel download\` gets Linux from kernel.org"
    fi
    require_packages "${needs[@]}"
    if [[ ${1-} == --test ]]; then
        set_up_rust_checks || exit 125
    else
        (enter_rust || install_rust) || exit 125
    fi
}

# What cannot be installed is left for fclab to name.
set_up_arm64() {
    local missing
    if [[ -L /usr/include/asm ]] && ! is_installed aarch64-linux-gnu-gcc; then
        say "Debian's cross compiler replaces gcc-multilib, which holds only the link /usr/include/asm"
    fi
    try_packages "${ARM64_NEEDS[@]}" "$@"
    FCLAB_RUST=$(
        enter_rust || install_rust
        if [[ ! -d $(rustc --print target-libdir --target "$ARM64_TARGET") ]] &&
            command -v rustup >/dev/null; then
            say "installing Rust's library for arm64"
            rustup target add "$ARM64_TARGET" </dev/null >&2 || true
        fi
        rustc --print sysroot
    ) || exit 125
    export FCLAB_RUST
}

# Passes on cargo's messages but for the closing one, which is all that an idle build prints.
hide_finished() {
    local line
    while IFS= read -r line; do
        [[ $line == *Finished*release*profile* ]] || printf '%s\n' "$line"
    done
}

fclab_binary() (
    set -o pipefail
    local messages executable='"executable":"(([^"\\]|\\.)*)"'
    local build=(build --release --locked -p fclab --message-format json-render-diagnostics)
    # Only cargo knows where its configuration puts the binary.
    messages=$({ repo_cargo "${build[@]}" </dev/null 2>&1 >&3 | hide_finished >&2; } 3>&1) ||
        die "cannot build fclab; fix what is reported above"
    [[ $messages =~ $executable ]] || die "cargo built no fclab binary; check the checkout"
    printf '%b\n' "${BASH_REMATCH[1]//\\\"/\"}"
)

# A venv keeps them out of the user's Python. The tests look for it in cargo's target directory.
PYTHON_TOOLS=${CARGO_TARGET_DIR:-$FCLAB_ROOT/target}/python-tools
[[ $PYTHON_TOOLS == /* ]] || PYTHON_TOOLS=$PWD/$PYTHON_TOOLS
PYTHON_NEEDS=('drgn~=0.3.0' 'hatchling>=1.27' 'mypy~=1.18' 'pytest>=8' 'ruff~=0.14.0' types-gdb)

set_up_python() {
    local stamp=$PYTHON_TOOLS/installed
    [[ -e $stamp && $(<"$stamp") == "${PYTHON_NEEDS[*]}" ]] &&
        "$PYTHON_TOOLS/bin/drgn" --version </dev/null >/dev/null 2>&1 && return
    say "installing ${PYTHON_NEEDS[*]} in $PYTHON_TOOLS"
    python3 -m venv --clear "$PYTHON_TOOLS" &&
        "$PYTHON_TOOLS/bin/pip" install -q "${PYTHON_NEEDS[@]}" </dev/null >&2 &&
        echo "${PYTHON_NEEDS[*]}" >"$stamp"
}

# Unpacks the distribution's kernel beside the binary, for tests that boot it. Nothing is installed.
# Without it those tests are skipped, so this does not fail.
set_up_debian_kernel() (
    local binary root package
    binary=$(fclab_binary) || return
    root=${binary%/*}/debian-kernel
    [[ ! -d $root ]] || return 0
    rm -rf "$root.partial" && mkdir "$root.partial" && cd "$root.partial" || return
    find_package() {
        apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2; exit }'
    }
    fetch() { package=$(find_package) && apt-get download -q "$package"; }
    # The package lists may be absent, or name a file that is gone.
    if { fetch || { apt-get -q update && fetch; }; } </dev/null >&2 && dpkg-deb -x ./*.deb .; then
        [[ -e lib ]] || ln -s usr/lib lib
        rm ./*.deb && mv "$root.partial" "$root"
    else
        say "SKIPPING the tests of Debian's kernel: apt-get cannot download it here"
    fi
)

# Debian has no package of it. This is the last release that Debian 12's Go can build.
ACTIONLINT=github.com/rhysd/actionlint/cmd/actionlint@v1.7.7

repo_actionlint() (
    local linter home=${CARGO_TARGET_DIR:-$FCLAB_ROOT/target}/actionlint
    home=$(realpath -m -- "$home")
    if ! linter=$(command -v actionlint) && linter=$home/bin/actionlint && [[ ! -x $linter ]]; then
        say "installing actionlint in $home"
        try_packages go:golang-go /etc/ssl/certs:ca-certificates
        require_packages go:golang-go
        GOBIN=$home/bin GOPATH=$home/go GOCACHE=$home/cache CGO_ENABLED=0 \
            go install -modcacherw "$ACTIONLINT" </dev/null ||
            die "cannot build $ACTIONLINT; put actionlint on your PATH"
    fi
    cd "$FCLAB_ROOT" && "$linter" .github/workflows/*.yml
)

# --- Steps

failed_steps=()

# step NAME COMMAND...: runs one check. A failure is noted, and does not keep the next from running.
step() {
    local started=$SECONDS verdict=passed
    printf '\n== %s\n' "$1"
    "${@:2}" || verdict=FAILED failed_steps+=("$1")
    printf '== %s %s in %d s\n' "$1" "$verdict" $((SECONDS - started))
}

finish_steps() {
    ((${#failed_steps[@]} == 0)) || { say "failed: ${failed_steps[*]}" && exit 1; }
}
