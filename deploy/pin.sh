#!/usr/bin/env bash
# Rewrites the pinned requirements from setup.py. It needs uv; add --upgrade to move to newer versions.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
user_flags=("$@")

# uv ignores a package's upper bound on Python, but pip does not. LiteRT needs this one on every Python.
echo 'backports-strenum<1.3' >"$scratch/constraints.txt"

# pin NAME OLDEST_PYTHON FIRST_PYTHON_TOO_NEW [uv flags]
pin() {
  # uv resolves for every Python from the oldest up; `environments` cuts that short.
  printf '[tool.uv]\nenvironments = ["%s"]\n' "python_version < '$3'${only_linux:-}" >"$scratch/pyproject.toml"
  uv pip compile "$PWD/../setup.py" --project "$scratch" --python-version "$2" --output-file "$PWD/requirements-$1.txt" \
    --quiet --universal --no-header --no-annotate --constraint "$scratch/constraints.txt" "${@:4}"
}

# Some package indexes refuse libtpu, and only a few tests need it, so it has a list of its own.
cat requirements-tpu-compiler.txt >>requirements-current-test.txt
for stack in "estimator 3.10 3.12" "current 3.12 3.14"; do
  read -r name oldest too_new <<<"$stack"
  pin "$name-test" "$oldest" "$too_new" --extra test --extra tpu-check --extra onnx --extra tflite --extra tvm "${user_flags[@]}"
  cp "requirements-$name-test.txt" "requirements-$name.txt" # uv keeps the versions that it finds in its output file.
  pin "$name" "$oldest" "$too_new"
done
grep '^libtpu==' requirements-current-test.txt >requirements-tpu-compiler.txt
sed -i.old '/^libtpu==/d' requirements-current-test.txt && rm requirements-current-test.txt.old

# These three serve every Python from 3.10 to 3.13.
printf '%s; sys_platform == "never"\n' tensorflow tensorflow-estimator >"$scratch/no-tensorflow.txt"
printf '%s\n' 'apache-beam[gcp]' >"$scratch/dataflow.in"
# Later cuDNNs drop the V100, P100 and P4. TensorFlow 2.15 names its own, which has them.
printf '%s\n' 'tensorflow[and-cuda]' "nvidia-cudnn-cu12==9.10.2.21; python_version >= '3.12'" >"$scratch/gpu.in"
# tensorflow-tpu ends at 2.20. This libtpu has the same version of the PJRT API, 0.72.
printf '%s\n' tensorflow-tpu==2.20.0 libtpu==0.0.18 tensorboard >"$scratch/tpu.in"
pin dataflow 3.10 3.14 "$scratch/dataflow.in" --override "$scratch/no-tensorflow.txt" "${user_flags[@]}"
only_linux=" and sys_platform == 'linux' and platform_machine == 'x86_64'"
pin gpu 3.10 3.14 "$scratch/gpu.in" "${user_flags[@]}"
pin tpu 3.10 3.14 "$scratch/tpu.in" --override "$scratch/no-tensorflow.txt" "${user_flags[@]}"
sed -i.old "/sys_platform == 'never'/d" requirements-dataflow.txt && rm requirements-dataflow.txt.old
