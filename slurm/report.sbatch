#!/usr/bin/env bash
#SBATCH --job-name=visplan-report
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --nodes=1
# A study's table and plots. `visplan sweep CONFIG --slurm` submits it, to wait for the array.
set -euo pipefail
source "${VISPLAN_SLURM:?Submit this with slurm/submit.sh}/common.sh"
prepare

once "$PYTHON" -m visplan sweep "$1" --report
