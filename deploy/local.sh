#!/usr/bin/env bash
# Makes .venv if needed, then runs the pipeline or the tests.
#   deploy/local.sh [flags]                  `shardline run`; no flags runs the demo
#   deploy/local.sh COMMAND [flags]          `shardline COMMAND`, such as serve or runs
#   deploy/local.sh test [pytest flags]
set -euo pipefail
# shellcheck source=deploy/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

open_venv
install_list "$stack"
if [[ ${1:-} == test ]]; then
  shift
  install_list "$stack-test"
  cd "$checkout"
  exec "$venv/bin/python" -m pytest --numprocesses=2 --dist=loadgroup "$@"
fi
[[ ${1:--} != -* ]] || set -- run "$@"
exec "$venv/bin/shardline" "$@"
