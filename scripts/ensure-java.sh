#!/bin/sh
# Spark needs Java 17 or newer.
set -eu
major=$("${JAVA_HOME:+$JAVA_HOME/bin/}java" -version 2>&1 | sed -n 's/.* version "\([0-9]*\).*/\1/p')
[ "${major:-0}" -ge 17 ] && exit 0

if [ -n "${JAVA_HOME:-}" ]; then
    echo "JAVA_HOME is not Java 17 or newer. Run: unset JAVA_HOME" >&2
elif command -v apt-get >/dev/null; then
    # Newer Debian releases have 21 and no 17.
    here=$(dirname "$0")
    sh "$here/apt-install.sh" openjdk-17-jre-headless || sh "$here/apt-install.sh" openjdk-21-jre-headless
    exit
elif command -v brew >/dev/null; then
    echo "rankmill needs Java 17 or newer. Run: brew install --cask temurin@21" >&2
elif command -v dnf >/dev/null; then
    echo "rankmill needs Java 17 or newer. Run: sudo dnf install java-21-openjdk-headless" >&2
else
    echo "rankmill needs Java 17 or newer. Run: conda install -c conda-forge openjdk=21" >&2
fi
exit 1
