#!/usr/bin/env bash
#SBATCH --job-name=visplan-sweep
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --nodes=1
# One trial of a study, as a task of an array. `visplan sweep CONFIG --slurm` submits it.
# Slurm limits an array's indices, so the second argument is the number of the trial at index 0.
set -euo pipefail
source "${VISPLAN_SLURM:?Submit this with slurm/submit.sh}/common.sh"
prepare

resumable "$PYTHON" -m visplan sweep "$1" \
  --cell $((${2:-0} + ${SLURM_ARRAY_TASK_ID:-0})) --processes "$(processes_a_node)"
