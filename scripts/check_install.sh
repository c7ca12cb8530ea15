#!/usr/bin/env bash
# Installs the last commit as a wheel, as a source archive and by its git URL, and runs the demo from each.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH

git clone -q "$root" clone
"${PYTHON:-python3}" -m venv builder
builder/bin/pip install -q build
builder/bin/python -m build -o dist clone > /dev/null

for source in dist/*.whl dist/*.tar.gz "git+file://$work/clone"; do
    echo "== $source"
    "${PYTHON:-python3}" -m venv --clear venv
    venv/bin/pip install -q --no-compile "$source"
    test -f venv/lib/*/site-packages/actc/py.typed
    test -f venv/lib/*/site-packages/actc/jax/handler.c
    ACTC_CACHE_DIR=$(mktemp -d -p .) venv/bin/actc demo
done
