#!/usr/bin/env bash
# Sets up one node of cluster.yaml or cluster-local.yaml. Add your own packages to the last pip line.
set -euo pipefail
checkout=$(cd "$(dirname "$0")" && pwd)
venv=$HOME/ray_a3c_env
python=/usr/bin/python3   # the system's: Ray needs the same patch version on every node

if [ ! -x "$venv/bin/pip" ]; then
  if ! "$python" -c 'import ensurepip' 2>/dev/null; then
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq
    $as_root apt-get -o DPkg::Lock::Timeout=600 install -y -qq python3-venv   # a new node is still updating itself
  fi
  "$python" -m venv "$venv"
fi

# Pinned, so that a node which joins next week matches those that are there.
torch=(install --quiet torch==2.13.0)
if nvidia-smi -L >/dev/null 2>&1; then
  "$venv/bin/pip" "${torch[@]}"
else
  # PyPI's build brings several GB of CUDA. It serves only where torch's own index is out of reach.
  "$venv/bin/pip" "${torch[@]}" --index-url https://download.pytorch.org/whl/cpu || "$venv/bin/pip" "${torch[@]}"
fi
"$venv/bin/pip" install --quiet 'ray[default,tune]==2.61.0' gymnasium==1.4.0 ale-py==0.12.1 numpy==2.4.6 \
  pydantic==2.14.4 "$checkout"

line='export PATH="$HOME/ray_a3c_env/bin:$PATH"'
grep -qxF "$line" ~/.bashrc 2>/dev/null || echo "$line" >> ~/.bashrc
