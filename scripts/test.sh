#!/usr/bin/env bash
# Installs visplan with its development tools, and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

# The tests use a real browser, Slurm and TeX. Where those cannot be installed, theirs skip.
missing=()
command -v chromium chromium-browser google-chrome >/dev/null || missing+=(chromium)
command -v sbatch >/dev/null || missing+=(slurmctld slurmd slurm-client munge)
kpsewhich booktabs.sty >/dev/null 2>&1 || missing+=(texlive-latex-recommended)
if [ -n "${missing[*]-}" ] && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
  echo "Installing ${missing[*]}." >&2
  {
    export DEBIAN_FRONTEND=noninteractive
    { apt-get update -qq && apt-get install -qq --no-install-recommends "${missing[@]}"; } \
      >/dev/null || echo "They could not be installed." >&2
  } &
fi
# The install compiles nothing, so Python must keep the modules that it compiles on import.
unset PYTHONDONTWRITEBYTECODE
scripts/install.sh dev
wait

exec .venv/bin/pytest --numprocesses auto --maxprocesses 8 --dist worksteal -m "not slow" "$@"
