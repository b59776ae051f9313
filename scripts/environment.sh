# Shared by the other scripts: cached set-up steps that are safe to call concurrently.

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/grid_perception/environments
PATH=$PATH:$cache/programs/mediamtx/bin:/usr/sbin # from install-test-programs; Debian's mosquitto is in sbin

# Libraries are installed without bytecode, so each process would otherwise compile all that it imports.
unset PYTHONDONTWRITEBYTECODE

exit_with_error() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

# Prints a short hash of standard input.
compute_digest() { sha256sum | cut -c1-12; }

# run_once STAMP DESCRIPTION COMMAND...: runs the command unless it has succeeded before.
# Its output goes to a log, which is shown only on failure. A lock serialises callers whose stamps share a directory.
run_once() {
    local stamp=$1 description=$2 status
    shift 2
    [[ -e $stamp ]] && return
    mkdir -p "$(dirname "$stamp")"
    (
        flock --nonblock 9 || { echo "Waiting for another set-up to finish..." >&2; flock 9; }
        [[ -e $stamp ]] && exit
        echo "$description..." >&2
        # Bash ignores `set -e` in anything whose status is tested, so the status is read afterwards.
        set +e
        (set -e; "$@") >"$stamp.log" 2>&1 </dev/null 9>&-
        status=$?
        ((status == 0)) || { tail -n 40 "$stamp.log" >&2; exit_with_error "the step failed; the full log is $stamp.log"; }
        touch "$stamp"
    ) 9>"$(dirname "$stamp")/lock"
}

# install_requirements DESCRIPTION NAME...: installs requirements/NAME.txt into $venv, again when they change.
install_requirements() {
    local description=$1 name files=() options=()
    shift
    for name in "$@"; do
        files+=("$repo/requirements/$name.txt")
        options+=(--requirement "${files[-1]}")
    done
    [[ -z ${constraints:-} ]] || { files+=("$constraints"); options+=(--constraint "$constraints"); }
    run_once "$venv/stamps/$1-$(cat "${files[@]}" | compute_digest)" "$description" "$venv/bin/python" -m pip install --no-compile "${options[@]}"
}

# install_debian_packages NAME...: fails unless this user can run apt-get without a password.
install_debian_packages() {
    ((EUID == 0)) && command -v apt-get >/dev/null || return
    echo "Installing $*..." >&2
    apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

# find_python VERSION...: prints the path of an installed interpreter of the first VERSION that has one.
find_python() {
    local version python
    for version in "$@"; do
        for python in "python$version" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python; do
            "$python" -c 'import ensurepip, os, sys; print(os.path.realpath(sys.executable))' 2>/dev/null && return
        done
    done
    return 1
}

# download_python VERSION: downloads that interpreter into the cache, once, and prints its path.
download_python() {
    local directory=$cache/cpython-$1
    run_once "$directory/installed" "Downloading Python $1 (once)" install_python "$1" "$directory" || return
    realpath "$directory/python"
}

# install_python VERSION DIRECTORY: installs an interpreter in DIRECTORY, and links DIRECTORY/python to it.
install_python() {
    python3 -m venv "$2/uv"
    "$2/uv/bin/pip" install uv
    if "$2/uv/bin/uv" python install --no-bin --install-dir "$2/builds" "$1"; then
        ln -sf "$2/builds/cpython-$1".*/bin/python3 "$2/python"
    else
        # uv downloads from GitHub, which a network that allows only package registries blocks.
        micromamba create --yes --prefix "$2/conda" --channel conda-forge "python=$1"
        ln -sf "$2/conda/bin/python3" "$2/python"
    fi
}
