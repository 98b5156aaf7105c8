#!/usr/bin/env bash
# Submits one of the job scripts beside this one, with the settings of your site.env.
#
#   slurm/submit.sh generate maze --size 8 --count 10000 --out data/mazes
#   slurm/submit.sh check editors/qwen-image-edit
#   slurm/submit.sh train editors/qwen-image-edit train.lr=2e-4
#   slurm/submit.sh --nodes=2 train editors/bagel
#   slurm/submit.sh eval --model runs/bagel --data amaze-maze --out results/bagel
#
# Options before the job's name go to sbatch, written as --name=value. It prints the job's id.
# It first validates the job's arguments and config, unless one option is --no-validation.
set -euo pipefail

refuse() {
  echo "$1" >&2
  exit 2
}

VISPLAN_SLURM=$(cd "$(dirname "$0")" && pwd)
site=${VISPLAN_SITE:-site.env}
[ -f "$site" ] || refuse "There is no $site. Copy $VISPLAN_SLURM/site.env there, and fill it in."
VISPLAN_SITE=$(realpath -- "$site")
export VISPLAN_SLURM VISPLAN_SITE
gpus_asked=${GPUS-}
source "$VISPLAN_SLURM/common.sh"
[ "$gpus_asked" != 0 ] || GPUS=0

# `visplan sweep` asks this, to estimate what its trials will cost.
if [ "${1-}" = --print-site ]; then
  printf '\n%s' "gpus=$GPUS" "cpus=$CPUS" "cpu_processes=$CPU_PROCESSES" "at_once=$CELLS_AT_ONCE"
  exit
fi

# Adds the site's options to those of a job without GPUs, except the ones that are about GPUs.
add_cpu_options() {
  local name value gpu_feature='gpu|nvidia|rtx|(^|[^a-z0-9])([abhlptv]|g[bh]|mi)[0-9]+'
  while (($#)); do
    case $1 in
      --*=*) name=${1%%=*} value=${1#*=} ;;
      -[GCpw]?*) name=${1:0:2} value=${1:2} ;;
      *) name=$1 value= ;;
    esac
    local words=("$1")
    shift
    if [[ -z $value && ${1:--} != -* ]]; then
      value=$1 words+=("$1")
      shift
    fi
    case $name in
      -G | --gpu* | --*-per-gpu | --gres-flags) ;;
      --gres | --tres-per-task)
        value=$(tr , '\n' <<<"$value" | sed -E '/^(gres[:\/])?(gpu|mps|shard)\b/d' | paste -sd,)
        [ -z "$value" ] || options+=("$name=$value")
        ;;
      -C | --constraint | --prefer)
        [[ $is_moved || ${value,,} =~ $gpu_feature ]] || options+=("${words[@]}")
        ;;
      -p | --partition | -w | --nodelist) [ "$is_moved" ] || options+=("${words[@]}") ;;
      *) options+=("${words[@]}") ;;
    esac
  done
}

# Ends this script if the job would refuse its arguments. The site's `prepare` may copy data or need
# a compute node. So it runs here only if they fail without it, as they do if it names a plugin.
validate() {
  local command=(-m visplan.cli.job_validation "$@") said status=0
  local no_python=90 invalid=91
  said=$(choose_python || exit $no_python; "$PYTHON" "${command[@]}" 2>&1 || exit $invalid) ||
    status=$?
  if ((status != 0)) && [ "$(declare -f site_prepare)" != "$idle_prepare" ]; then
    local said_after status_after
    # Not in a condition, where bash would let a line of `prepare` fail unnoticed.
    set +e
    said_after=$(prepare &>/dev/null; "$PYTHON" "${command[@]}" 2>&1 || exit $invalid)
    status_after=$?
    set -e
    if ((status_after == 0 || status_after == invalid)); then
      said=$said_after status=$status_after
    fi
  fi
  if ((status == no_python)); then
    echo "Warning: no Python on this node has visplan, so the job is not validated." >&2
  elif ((status != 0)); then
    refuse "$said"$'\n'"Nothing was submitted."
  elif [ -n "$said" ]; then
    echo "$said" >&2
  fi
}

given=() validates=yes nodes=1 waits=
while [[ ${1-} == -* ]]; do
  case $1 in
    --nodes=*) nodes=${1#*=} ;;
    -N*) nodes=${1#-N} ;;
    --dependency=* | -d* | --begin=* | --hold | -H) waits=yes ;;
  esac
  case $1 in
    --no-validation) validates= ;;
    --array=*)
      given+=("$1${CELLS_AT_ONCE:+%$CELLS_AT_ONCE}")
      # The limit is for a whole sweep, so its arrays take turns.
      if [[ $CELLS_AT_ONCE && ${VISPLAN_EARLIER_ARRAY-} ]]; then
        given+=("--dependency=afterany:$VISPLAN_EARLIER_ARRAY")
      fi
      ;;
    *) given+=("$1") ;;
  esac
  shift
done
job=${1-}
[ -f "$VISPLAN_SLURM/$job.sbatch" ] ||
  refuse "Name a job: generate, check, train, eval, sweep or report."
shift

is_moved=
case $job in
  generate | report) is_moved=$CPU_PARTITION PARTITION=${CPU_PARTITION:-$PARTITION} GPUS=0 ;;
  *) CPU_SBATCH_OPTIONS=() ;;
esac
# A check is one process, so it takes one GPU of the site's type.
if [[ $job == check && $GPUS != 0 ]]; then
  GPUS=${GPUS%"${GPUS##*:}"}1
fi

if [ -n "$validates" ]; then
  # Such a job may write the data or the model that this one names.
  [ -z "$(squeue --me --noheader 2>/dev/null)" ] || waits=yes
  each=${GPUS##*:}
  [ "$each" != 0 ] || each=$CPU_PROCESSES
  # Where sbatch's options may change the count, the job itself will judge it.
  [[ $nodes =~ ^[0-9]+$ && $each =~ ^[0-9]+$ ]] || nodes=1 each=1
  [[ " ${given[*]} ${SBATCH_OPTIONS[*]}" != *\ @(--gpus|--gres|-G)* ]] || each=1
  validate $((10#$nodes * 10#$each)) "$ACCELERATE_CONFIG" "${waits:-no}" "$job" "$@"
fi

logs=$(realpath -m -- "${VISPLAN_LOGS:-slurm-logs}")
mkdir -p -- "$logs"
options=(--time="$TIME" --cpus-per-task="$CPUS" --signal="B:USR1@$WARNING_SECONDS")
options+=(--output="${logs//%/%%}/$job-%j.log")
[ -z "$PARTITION" ] || options+=(--partition="$PARTITION")
[ -z "$ACCOUNT" ] || options+=(--account="$ACCOUNT")
[ -z "$MEMORY" ] || options+=(--mem="$MEMORY")
# From within another job, these would tell the new one, and its srun, that it has those GPUs.
unset "${!SLURM_GPU@}" SLURM_GRES SLURM_MEM_PER_GPU SLURM_CPUS_PER_GPU SLURM_NTASKS_PER_GPU
if [ "$GPUS" = 0 ]; then
  add_cpu_options ${SBATCH_GRES:+"--gres=$SBATCH_GRES"} "${SBATCH_OPTIONS[@]}"
  unset "${!SBATCH_GPU@}" "${!SBATCH_GRES@}" SBATCH_MEM_PER_GPU SBATCH_CPUS_PER_GPU
else
  options+=(--gpus-per-node="$GPUS" "${SBATCH_OPTIONS[@]}")
fi

VISPLAN_LOGS=$logs VISPLAN_GPUS=$GPUS exec sbatch --parsable --export=ALL \
  "${options[@]}" "${CPU_SBATCH_OPTIONS[@]}" "${given[@]}" "$VISPLAN_SLURM/$job.sbatch" "$@"
