#!/bin/sh
# Installs PostgreSQL and pgvector from conda-forge into $POSTGRES_PREFIX or .tools/postgres, where the tests look.
set -eu

prefix="${POSTGRES_PREFIX:-$(cd "$(dirname "$0")/.." && pwd)/.tools/postgres}"

if [ -x "$prefix/bin/postgres" ] && [ -f "$prefix/share/extension/vector.control" ]; then
    exit 0
fi
if ! command -v micromamba >/dev/null; then
    echo "PostgreSQL is installed with micromamba, which is not on the PATH. Install it as" >&2
    echo "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html says, and run this again." >&2
    echo "Or, with conda: conda create --prefix '$prefix' --channel conda-forge postgresql pgvector" >&2
    exit 1
fi
micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge postgresql 'pgvector>=0.8'
