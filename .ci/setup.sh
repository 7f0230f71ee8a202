# shellcheck shell=bash
# Sourced by .ci/run and .ci/full: installs both stacks and the tests' tools, and runs the linters.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
tools=$PWD/.venv-tools
export PATH=$PATH:$tools/bin:$tools-gcloud/bin:$tools-gecko/bin

conda() { micromamba create --quiet --yes --channel conda-forge --prefix "$@" >&2; }
python_for() {
  local candidate
  for candidate in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}"/versions/"$1".*/bin/python; do
    "$candidate" -c '' 2>/dev/null && echo "$candidate" && return
  done
  conda "$tools-$1" "python=$1" pip
  echo "$tools-$1/bin/python"
}
install_programs() {
  command -v gcloud >/dev/null || conda "$tools-gcloud" google-cloud-sdk
  command -v geckodriver >/dev/null || conda "$tools-gecko" geckodriver
  if ! hash chromedriver firefox-esr shellcheck 2>/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends \
      chromium chromium-driver firefox-esr shellcheck >/dev/null
  fi
}
old_python=$(python_for 3.11)
new_python=$(python_for 3.12)
on_estimator_stack() { PYTHON=$old_python deploy/local.sh "$@"; }
on_current_stack() { PYTHON=$new_python SHARDLINE_VENV=.venv-current deploy/local.sh "$@"; }

install_programs &
installing=$!
"$new_python" -m venv "$tools"
"$tools/bin/pip" install --quiet --disable-pip-version-check uv
# `test --version` only installs. A short demo then runs beside the linters.
(on_current_stack test --version && on_current_stack --root="$(mktemp -d)" --set=schedule.total_steps=200) &
demo=$!
on_estimator_stack test --version
.venv/bin/ruff check .
.venv/bin/ruff format --check .
.venv/bin/mypy
.venv/bin/lint-imports --no-cache
wait "$installing"
wait "$demo"

# A test that skips for a reason not named here fails.
either_stack='lets no test mount a small disk|the extra is installed'
# Only an index that offers no libtpu at all excuses the TPU compiler's tests. Any other failed install fails CI.
if .venv-current/bin/pip index versions libtpu >/dev/null 2>&1; then
  uv pip install --quiet --python .venv-current --no-deps --requirement deploy/requirements-tpu-compiler.txt
else
  either_stack+='|tpu-compiler'
  trap 'echo "NOT RUN: the tests that need the TPU compiler, since this package index offers no libtpu." >&2' EXIT
fi
reporting=(--quiet --durations=0 --durations-min=5)
test_estimator_stack() {
  SHARDLINE_OTHER_PYTHON=$PWD/.venv-current/bin/python on_estimator_stack test "${reporting[@]}" \
    --expected_skips="$either_stack|needs? the current stack|tpu-compiler" "$@"
}
test_current_stack() {
  on_current_stack test "${reporting[@]}" --expected_skips="$either_stack|Estimator|gets the current stack" "$@"
}
