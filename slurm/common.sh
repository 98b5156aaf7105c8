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

eval "site_$(declare -f prepare)"

# Runs the site's `prepare`, and then chooses the Python.
prepare() {
  set -E +euo pipefail
  trap '[[ ${FUNCNAME[0]} != site_prepare || $BASH_SUBSHELL != 0 ]] ||
    set_up_failed "$BASH_COMMAND"' ERR
  site_prepare
  trap - ERR
  set +Eu -eo pipefail
  [ -z "$PYTHON" ] || return 0
  local after candidates=()
  after=$(python_on_path)
  [ "$after" = "$python_before" ] || candidates+=("$after")
  for PYTHON in "${candidates[@]}" "${VISPLAN_PYTHON-}" "$python_before"; do
    [ -z "$PYTHON" ] || ! "$PYTHON" -c 'import visplan.cli.app' 2>/dev/null || return 0
  done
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

# Runs a command that can resume. On Slurm's warning, has it save its work, and queues the job again.
resumable() {
  export VISPLAN_STOP_FILE=$VISPLAN_LOGS/.stop-$SLURM_JOB_ID
  rm -f -- "$VISPLAN_STOP_FILE"
  local warned= status=0 deadline
  trap 'warned=yes' USR1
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
  rm -f -- "$VISPLAN_STOP_FILE"
  if [ -n "$warned" ] && ((status != 0)); then
    echo "Near the time limit: job $SLURM_JOB_ID queues again."
    # One task's own id is also the whole array's.
    scontrol requeue "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
  fi
  return $status
}
