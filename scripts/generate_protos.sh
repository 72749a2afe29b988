#!/bin/sh
# Writes the Python code for protos/ under the folder $2, with the generators installed in the venv $1.
set -eu
PATH="$1/bin:$PATH" "$1/bin/python" -m grpc_tools.protoc -Iprotos \
    --python_out="$2" --grpc_python_out="$2" --mypy_out="quiet:$2" --mypy_grpc_out="quiet:$2" \
    protos/lookalike/v1/*.proto
echo '"""Generated from protos/ by `make protos`."""' > "$2/lookalike/v1/__init__.py"
