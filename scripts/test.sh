#!/usr/bin/env bash
# Installs visplan with its development tools, and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

# The report is tested in a real browser. Where none can be installed, that test is skipped.
if ! command -v chromium chromium-browser google-chrome >/dev/null; then
  if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    echo "Installing Chromium." >&2
    {
      { apt-get update -qq && apt-get install -qq --no-install-recommends chromium; } >/dev/null ||
        echo "Chromium could not be installed." >&2
    } &
  fi
fi
scripts/install.sh dev
wait

exec .venv/bin/pytest --numprocesses auto --maxprocesses 8 --dist worksteal "$@"
