# shellcheck shell=bash
# Sourced by the other scripts: makes a virtual environment and installs pinned lists into it.
# PYTHON picks the interpreter of a new environment, and SHARDLINE_VENV another place for it.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${SHARDLINE_VENV:-$checkout/.venv}
[[ $venv == /* ]] || venv=$PWD/$venv

# Packages are installed uncompiled, so without this cache every start would compile TensorFlow again.
unset PYTHONDONTWRITEBYTECODE

fail() {
  echo "Error: $1" >&2
  exit 2
}

# Prints the stack that an interpreter gets, or nothing if it has none or doesn't run.
stack_of() {
  case $("$1" -c 'import sys; print(*sys.version_info[:2])' 2>/dev/null) in
    "3 10" | "3 11") echo estimator ;;
    "3 12" | "3 13") echo current ;;
  esac
}

make_venv() {
  local python
  for python in ${PYTHON:+"$PYTHON"} python3 python3.13 python3.12 python3.11 python3.10; do
    if [[ -n $(stack_of "$python") ]]; then
      "$python" -m venv "$venv" || fail "$python cannot make $venv. On Debian and Ubuntu, install python3-venv."
      return
    fi
    [[ -z ${PYTHON:-} ]] || fail "PYTHON=$PYTHON is not Python 3.10 to 3.13. Name another, or unset it."
  done
  fail "No Python from 3.10 to 3.13 is on PATH. Install one, or name it with PYTHON=/path/to/python."
}

# Makes the environment if need be, and sets `stack`.
open_venv() {
  [[ -x $venv/bin/pip ]] || make_venv
  stack=$(stack_of "$venv/bin/python")
  [[ -n $stack ]] || fail "The Python in $venv no longer runs. Delete that folder, then run this again."
  if [[ -n ${PYTHON:-} && $(stack_of "$PYTHON") != "$stack" ]]; then
    fail "$venv holds the $stack stack, which PYTHON=$PYTHON does not. Delete it, or set SHARDLINE_VENV to a new folder."
  fi
}

# Installs a pinned list unless this very list is installed already, so later runs need no network.
install_list() {
  local list=$checkout/deploy/requirements-$1.txt stamp=$venv/.installed-$1 wanted
  wanted=$(cat "$list" "$checkout/setup.py" | cksum)$checkout
  [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && return
  echo "Installing deploy/requirements-$1.txt into $venv" >&2
  # Compiling every module up front would take longer than the demo does.
  local pip=("$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile --no-deps)
  ! command -v uv >/dev/null || pip=(uv pip install --python "$venv" --quiet --no-deps)
  { "${pip[@]}" --requirement "$list" && "${pip[@]}" --editable "$checkout"; } >&2 ||
    fail "The install failed; the reason is above. Check the network and the disk, then run this again."
  echo "$wanted" >"$stamp"
}

# launch TARGET [flags]: runs deploy.launcher, in the active environment if that has what it needs.
launch() {
  local python=${PYTHON:-python3} needs="absl, google.cloud.storage, huggingface_hub, PIL, pydantic" list=""
  needs="$needs, ruamel.yaml, safetensors, setuptools, tifffile, wheel"
  if [[ $1 == dataflow && " $* " != *" --dry_run "* ]]; then
    # Dataflow's client and TensorFlow 2.15 need different protobufs, so they cannot share .venv.
    needs="$needs, google.cloud.dataflow_v1beta3" list=dataflow venv=$venv-dataflow
  fi
  if ! "$python" -c "import $needs" 2>/dev/null; then
    open_venv
    install_list "${list:-$stack}"
    python=$venv/bin/python
  fi
  PYTHONPATH=$checkout${PYTHONPATH:+:$PYTHONPATH} exec "$python" -m deploy.launcher "$@"
}
