#!/usr/bin/env bash
#SBATCH --job-name=visplan-check
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --nodes=1
# Tries a config on one GPU, and measures its speed. The arguments are those of `visplan check`.
#   slurm/submit.sh check editors/qwen-image-edit
set -euo pipefail
source "${VISPLAN_SLURM:?Submit this with slurm/submit.sh}/common.sh"
prepare

once "$PYTHON" -m visplan check "$@"
