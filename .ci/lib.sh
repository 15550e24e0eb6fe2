# What the jobs share. Sourcing it sets $root, $tools and $work, which is removed at exit.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}/ci")
mkdir -p "$tools"
work=$(mktemp -d)
export PYTHONPYCACHEPREFIX=$tools/pycache RUFF_NO_CACHE=true
dev=
trap '[ -z "$dev" ] || { kill "$dev" && wait "$dev"; } 2>/dev/null; rm -rf "$work"' EXIT

# Starts `dev` with the binary $1 on free ports. RAFTLINE_BOOTSTRAP gets the address of every
# broker, and BROKER that of one.
start_dev() {
    local deadline=$((SECONDS + 120))
    raftline=$1
    : >"$work/greeting"
    "$raftline" dev --port 0 --data-dir "$work/data" >"$work/greeting" &
    dev=$!
    until grep -q Ctrl-C "$work/greeting"; do
        kill -0 "$dev"
        [ "$SECONDS" -lt "$deadline" ] || { echo "dev did not get ready" >&2 && exit 1; }
        sleep 0.05
    done
    RAFTLINE_BOOTSTRAP=$(awk '$1 == "brokers" { print $2 }' "$work/greeting")
    export RAFTLINE_BOOTSTRAP BROKER=${RAFTLINE_BOOTSTRAP%%,*}
}

stop_dev() {
    kill "$dev"
    wait "$dev"
    dev=
}

# Jobs may run side by side, and installers may not.
alone() {
    flock "$tools/$1.lock" "${@:2}"
}

# Takes pairs like dnsmasq:dnsmasq-base, and installs the Debian package of each program that is missing.
need() {
    local pair missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    for pair; do
        command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
    alone apt "${apt[@]}" update
    alone apt "${apt[@]}" install --no-install-recommends "${missing[@]}" >/dev/null
}

# The same for conda-forge, whose packages go under $tools.
need_conda() {
    local pair prefix
    for pair; do
        prefix=$tools/conda-${pair#*:}
        PATH=$PATH:$prefix/bin
        ! command -v "${pair%:*}" >/dev/null || continue
        command -v micromamba >/dev/null || { echo "install ${pair%:*}, or micromamba" >&2 && exit 1; }
        alone conda micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "${pair#*:}"
    done
}

# Installs these requirements files in the jobs' virtual environment, and puts that on the PATH.
need_python() {
    [ -x "$tools/venv/bin/pip" ] || alone pip python3 -m venv "$tools/venv"
    PATH=$tools/venv/bin:$PATH
    alone pip pip install --quiet --disable-pip-version-check --no-compile "${@/#/--requirement=}"
}

# Lints the current folder. The arguments are mypy's.
lint_python() {
    ruff format --check --quiet &&
        ruff check --quiet &&
        mypy --cache-dir "$tools/mypy/${PWD##*/}" "$@"
}

# Runs an example's two commands, $1 and $2, which know of one broker only. Two members, one after
# the other, must get every record once between them.
check_example() {
    local -a produce consume
    read -ra produce <<<"$1"
    read -ra consume <<<"$2"
    "$raftline" topic create orders --partitions 6 --replicas 3
    seq 5000 >"$work/sent"
    sed 's/.*/key &:&/' "$work/sent" | timeout 120 "${produce[@]}" --broker "$BROKER" orders
    for count in 1234 3766; do
        timeout 120 "${consume[@]}" --broker "$BROKER" --max "$count" orders billing >>"$work/received"
    done
    sort -n "$work/received" | cmp - "$work/sent"
    echo "5000 records came back once each"
    # The input stays open until the one line has come back.
    "$raftline" topic create slow
    {
        echo "key:alone"
        timeout 120 "$raftline" consume slow --from-beginning --max 1 >"$work/alone"
    } | timeout 120 "${produce[@]}" --broker "$BROKER" slow
    grep -qx alone "$work/alone"
}
