#!/usr/bin/env bash
# Installs visplan, trains the built-in editor from scratch into runs/quickstart, and prints how
# many unseen mazes it solves. Run it again to resume. Arguments override the config: seed=1
set -euo pipefail
cd "$(dirname "$0")/.."

# The install compiles nothing, so Python must keep the modules that it compiles on import.
unset PYTHONDONTWRITEBYTECODE
scripts/install.sh
exec .venv/bin/visplan train quickstart "$@"
