#!/usr/bin/env bash
# Installs visplan, trains the built-in editor from scratch into runs/quickstart, and prints how
# many unseen mazes it solves. Run it again to resume. Arguments override the config: seed=1
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install.sh
exec .venv/bin/visplan train quickstart "$@"
