#!/usr/bin/env bash
# Installs the programs that the tests start, unless they are on the PATH, and a font for East Asian names.
# Only redis-server is required: outside CI, a test whose program or font is missing skips.
set -uo pipefail

CONDA_PREFIX_HERE="$PWD/.tools/conda"
# Valkey's package has programs named like Redis's, so it goes into a prefix of its own, which is not on the PATH.
VALKEY_PREFIX="$PWD/.tools/valkey"
export PATH="$PATH:$CONDA_PREFIX_HERE/bin"

has() { command -v "$1" > /dev/null; }

# Prints the packages, of PROGRAM=PACKAGE pairs, whose programs are missing.
missing() { for pair; do has "${pair%=*}" || echo "${pair#*=}"; done; }

missing_font() { [[ -n $(fc-list :lang=ko:lang=zh-cn 2> /dev/null) ]] || echo fontconfig fonts-noto-cjk; }

from_apt() {
    (($#)) && has apt-get || return 0
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq && "${as_root[@]}" apt-get install -qqy --no-install-recommends "$@"
}

from_brew() { (($#)) && has brew && brew install "$@"; }

from_conda_forge() {
    local conda action=create prefix=$1
    shift
    (($#)) && conda=$(command -v micromamba || command -v mamba || command -v conda) || return 0
    [[ -d $prefix ]] && action=install
    "$conda" "$action" --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
}

# conda-forge goes first, since it needs no root and starts no system service.
from_conda_forge "$CONDA_PREFIX_HERE" $(missing redis-server=redis-server docker-compose=docker-compose kustomize=kustomize)
has valkey-server || from_conda_forge "$VALKEY_PREFIX" $(missing "$VALKEY_PREFIX/bin/valkey-server=valkey-server")
from_brew $(missing redis-server=redis promtool=prometheus wrk=wrk docker-compose=docker-compose kustomize=kustomize)
from_apt $(missing redis-server=redis-server promtool=prometheus chromium=chromium curl=curl wrk=wrk) $(missing_font)

has redis-server || {
    echo "The tests need redis-server 7 or newer. Install it with your package manager, then run this again." >&2
    exit 1
}
