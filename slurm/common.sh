# What the job scripts share: the site's settings, launching, and outliving the time limit.

python_on_path() {
  command -v python || command -v python3 || true
}

set_up_failed() {
  echo "A line of $VISPLAN_SITE failed. Its last command was: $1" >&2
  exit 2
}

python_before=$(python_on_path) job_arguments=("$@")
# conda and module read unset variables, and a sourced `activate` reads our arguments as its own.
set +euo pipefail --
source "$VISPLAN_SLURM/site.env"
idle_prepare=site_$(declare -f prepare)
# A site file may have been saved on Windows.
site_lines=$(sed -e '1s/^\xef\xbb\xbf//' -e 's/\r$//' "$VISPLAN_SITE") &&
  bash -n <<<"$site_lines" || {
  echo "Cannot read $VISPLAN_SITE as bash." >&2
  exit 2
}
# Only the site's own lines count: within conda or module, a command may fail by design.
trap '[[ ${BASH_SOURCE[0]} != */common.sh ]] || set_up_failed "$BASH_COMMAND"' ERR
eval "$site_lines"$'\n:'
trap - ERR
set -eo pipefail -- "${job_arguments[@]}"
[[ ${GPUS##*:} != *(0) ]] || GPUS=0
[[ $CELLS_AT_ONCE != 0 ]] || CELLS_AT_ONCE= # to Slurm, 0 is no limit

eval "site_$(declare -f prepare)"

# Sets PYTHON, unless the site file has, to the first that has visplan. Fails if there is none.
choose_python() {
  [ -z "$PYTHON" ] || return 0
  local after candidates=()
  after=$(python_on_path)
  [ "$after" = "$python_before" ] || candidates+=("$after")
  for PYTHON in "${candidates[@]}" "${VISPLAN_PYTHON-}" "$python_before"; do
    [ -z "$PYTHON" ] || ! "$PYTHON" -c 'import visplan.cli.app' 2>/dev/null || return 0
  done
  return 1
}

# Runs the site's `prepare`, and then chooses the Python.
prepare() {
  # Slurm's warning may come even now, and would end a shell that does not expect it.
  warned=
  trap 'warned=yes' USR1
  set -E +euo pipefail
  trap '[[ ${FUNCNAME[0]} != site_prepare || $BASH_SUBSHELL != 0 ]] ||
    set_up_failed "$BASH_COMMAND"' ERR
  site_prepare
  trap - ERR
  set +Eu -eo pipefail
  ! choose_python || return 0
  echo "No Python here has visplan. In $VISPLAN_SITE, set PYTHON or activate it in prepare." >&2
  exit 2
}

gpus_a_node() {
  local asked=${VISPLAN_GPUS:-$GPUS}
  echo "${SLURM_GPUS_ON_NODE:-${asked##*:}}"
}

processes_a_node() {
  echo $(($(gpus_a_node) > 0 ? $(gpus_a_node) : CPU_PROCESSES))
}

# Runs a visplan command under accelerate, on every GPU of every node of the job.
launch() {
  local each config first
  each=$(processes_a_node)
  if ((each * SLURM_JOB_NUM_NODES == 1)); then
    exec "$PYTHON" -m visplan "$@"
  fi
  config=$VISPLAN_SLURM/../configs/accelerate/$ACCELERATE_CONFIG.yaml
  [ -f "$config" ] || config=$ACCELERATE_CONFIG
  (($(gpus_a_node) > 0)) || export ACCELERATE_USE_CPU=true
  first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
  first=$(scontrol show node "$first" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
  # Each node learns its own number only once srun has started it.
  exec srun --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit \
    bash -c 'exec "$0" -m accelerate.commands.launch --machine_rank "$SLURM_NODEID" "$@"' \
    "$PYTHON" --config_file "$config" \
    --num_machines "$SLURM_JOB_NUM_NODES" --num_processes $((each * SLURM_JOB_NUM_NODES)) \
    --main_process_ip "$first" --main_process_port $((20000 + SLURM_JOB_ID % 10000)) \
    --num_cpu_threads_per_process $((SLURM_CPUS_PER_TASK > each ? SLURM_CPUS_PER_TASK / each : 1)) \
    --module visplan "$@"
}

# Runs a command that cannot resume. Another turn would get no further, so it takes none.
once() {
  # On scancel the command gets a SIGTERM too, and needs this shell to wait for it.
  trap : TERM
  "$@" &
  local child=$!
  while kill -0 $child 2>/dev/null; do
    if [ -n "$warned" ]; then
      echo "Near the time limit: job $SLURM_JOB_ID saves no progress before it ends, so it does" \
        "not queue again. If Slurm stops it, raise TIME in $VISPLAN_SITE." >&2
      warned=
    fi
    wait $child || true
  done
  wait $child
}

# Runs a command that can resume. On Slurm's warning, has it save its work. If any work was saved
# in this turn, the job queues again.
resumable() {
  export VISPLAN_STOP_FILE=$VISPLAN_LOGS/.stop-$SLURM_JOB_ID
  export VISPLAN_PROGRESS_FILE=$VISPLAN_LOGS/.progress-$SLURM_JOB_ID
  ((WARNING_SECONDS == 0)) || export VISPLAN_WARNING_SECONDS=$WARNING_SECONDS
  rm -f -- "$VISPLAN_STOP_FILE" "$VISPLAN_PROGRESS_FILE"
  local progress= status=0 deadline
  # On scancel or pre-emption the command gets a SIGTERM too, and needs this shell to wait for it.
  trap 'touch -- "$VISPLAN_STOP_FILE"' TERM
  "$@" &
  local child=$!
  while [ -z "$warned" ] && kill -0 $child 2>/dev/null; do
    wait $child || true
  done
  if [ -n "$warned" ]; then
    touch -- "$VISPLAN_STOP_FILE"
    # Slurm's warning can come a minute early, but never late. Loading a model does not stop.
    deadline=$((SECONDS + WARNING_SECONDS * 9 / 10))
    while kill -0 $child 2>/dev/null && ((SECONDS < deadline)); do sleep 0.2; done
  fi
  if kill -0 $child 2>/dev/null; then status=1; else wait $child || status=$?; fi
  [ ! -e "$VISPLAN_PROGRESS_FILE" ] || progress=yes
  rm -f -- "$VISPLAN_STOP_FILE" "$VISPLAN_PROGRESS_FILE"
  if [ -z "$warned" ] || ((status == 0)); then
    return $status
  fi
  if [ -n "$progress" ]; then
    echo "Near the time limit: job $SLURM_JOB_ID queues again."
    # One task's own id is also the whole array's.
    scontrol requeue "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
  else
    echo "Near the time limit: job $SLURM_JOB_ID has made no progress since it last started, so" \
      "it does not queue again. A turn must be long enough to load the model and the data, and to" \
      "finish a step, a validation or a batch of attempts. Raise TIME in $VISPLAN_SITE, and" \
      "submit it again." >&2
  fi
  return $status
}
