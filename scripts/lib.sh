# shellcheck shell=bash disable=SC2034  # the scripts that source this file use its variables
# What the scripts share. Source it.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/pvnfs
PATH=$PATH:/usr/sbin:/sbin

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
die() { say "$@"; exit 1; }

# Prints the comment that heads the calling script.
print_help() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }
usage_error() { say "$* (see $0 --help)"; exit 2; }

# Sets as_root to the words that run a command as root; $1 says what for.
need_root() {
    as_root=()
    ((EUID != 0)) || return 0
    command -v sudo >/dev/null || die "$1 needs root: run this as root, or install sudo"
    as_root=(sudo)
}

# Configures the build directory $1, with meson's options in the other arguments, and builds it.
build_in() {
    local output
    if [[ ! -f $1/build.ninja ]] && ! output=$(meson setup "$1" "$top" "${@:2}" 2>&1); then
        echo "$output" >&2
        return 1
    fi
    ninja -C "$1" --quiet >&2
}

# Below the range that the kernel gives to outgoing connections, which could otherwise take the
# port while the server is down. Nothing holds the port until its server has started, so it follows
# from a new process's id: callers at about the same time then never get the same one.
free_port() {
    local port
    # shellcheck disable=SC2116  # the subshell is the point
    while port=$(echo $((10000 + BASHPID % 22000))); [[ $(ss -Hatn "sport = :$port") ]]; do
        :
    done
    echo "$port"
}

listed_mirror() {
    # shellcheck disable=SC2016  # apt expands it
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

# Prints the address of the Debian mirror that this machine uses.
debian_mirror() {
    if [[ ! $(listed_mirror) ]]; then
        need_root "updating apt's lists"
        "${as_root[@]}" apt-get update -qq >&2
    fi
    listed_mirror | grep . || die "apt knows no Debian mirror; add one to its sources"
}

# apt with lists of its own in the current folder, so that the machine's stay as they are.
private_apt() {
    apt-get -qq -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD/cache" -o Debug::NoLocking=1 \
        -o APT::Sandbox::User="$(id -un)" -o APT::Update::Error-Mode=any "$@"
}

# $1 is deb or deb-src, and the other arguments are Debian's suites.
prepare_private_apt() {
    local mirror suite
    mirror=$(debian_mirror)
    for suite in "${@:2}"; do
        echo "$1 [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
    done >sources.list
    mkdir -p lists/partial cache/archives/partial
    private_apt update
}

# Fills the folder $1 unless that has been done, by running the function $2 in a scratch folder.
make_once() {
    mkdir -p "$1"
    exec 9>"$1/lock"
    flock 9
    [[ ! -f $1/complete ]] || return 0
    work=$(mktemp -d -t "pvnfs-${1##*/}.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    cd "$work" || exit
    "$2" >&2
    touch "$1/complete"
}
