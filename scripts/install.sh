#!/usr/bin/env bash
# Makes .venv if it is missing, and installs visplan into it at the versions in requirements.lock.
# Usage: scripts/install.sh [EXTRA]
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
if [ ! -x .venv/bin/pip ]; then
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "visplan needs Python 3.11 or newer. Name one, as in PYTHON=python3.12." >&2
    exit 2
  fi
  "$python" -m venv .venv
fi

# A copy of both files marks a finished install, which then needs no network to repeat.
installed=.venv/installed${1:+-$1}.txt
if cat pyproject.toml requirements.lock | cmp -s - "$installed"; then
  exit 0
fi

# Prints one of pip's settings. Those from the environment are listed first, and win.
pip_setting() {
  .venv/bin/pip config list | sed -n "s/^[^=]*\.$1='\(.*\)'$/\1/p" | sed -n '1{s/\\n/ /g;p;}'
}

# uv unpacks in parallel, which pip does not. It reads none of pip's settings, so it is given pip's
# indexes, and like pip it looks for a version in all of them.
install_with_uv() {
  .venv/bin/pip install --quiet --constraint requirements.lock uv &&
    UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$(pip_setting index-url)} \
      UV_INDEX=${UV_INDEX:-$(pip_setting extra-index-url)} \
      .venv/bin/uv pip install --python .venv --system-certs \
      --index-strategy unsafe-first-match "$@"
}

echo "Installing visplan into .venv. The first time, this takes a few minutes." >&2
export PIP_DISABLE_PIP_VERSION_CHECK=1
arguments=(--quiet --constraint requirements.lock --editable ".${1:+[$1]}")
if ! install_with_uv "${arguments[@]}"; then
  echo "uv could not install visplan. Trying pip." >&2
  .venv/bin/pip install --no-compile "${arguments[@]}"
fi
cat pyproject.toml requirements.lock >"$installed"
