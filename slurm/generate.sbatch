#!/usr/bin/env bash
#SBATCH --job-name=visplan-generate
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --nodes=1
# Generates a split on every core of the job. It appears whole or not at all, so allow it the time.
#   slurm/submit.sh generate maze --size 8 --count 100000 --out data/mazes
set -euo pipefail
source "${VISPLAN_SLURM:?Submit this with slurm/submit.sh}/common.sh"
prepare

once "$PYTHON" -m visplan generate "$@"
