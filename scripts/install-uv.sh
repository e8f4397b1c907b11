#!/bin/sh
# Usage: install-uv.sh PYTHON FOLDER. Puts uv in FOLDER/bin, leaving the system's Python alone.
set -eu
"$1" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "rankmill needs Python 3.11+: make PYTHON=python3.11")'
if ! "$1" -c 'import ensurepip' 2>/dev/null; then
    sh "$(dirname "$0")/apt-install.sh" python3-venv
fi
"$1" -m venv "$2"
"$2/bin/pip" install --quiet 'uv>=0.14,<0.15'
