#!/bin/sh
# Some tests need PostgreSQL's programs and Docker Compose. Where these cannot be had, those tests skip and say why.
set -u
if ! command -v initdb >/dev/null && ! ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1; then
    command -v apt-get >/dev/null && sh "$(dirname "$0")/apt-install.sh" postgresql
fi
if ! docker compose version >/dev/null 2>&1 && [ ! -x .tools/compose/bin/docker-compose ]; then
    command -v micromamba >/dev/null && micromamba create --quiet --yes -p "$PWD/.tools/compose" -c conda-forge docker-compose
fi
exit 0
