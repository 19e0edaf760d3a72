#!/bin/sh
# Writes the API key and Grafana's password to the directory $1, unless they exist already.
set -eu
umask 077
cd "$1"

if [ -n "${SIGMASERVE_API_KEY:-}" ]; then
    printf %s "$SIGMASERVE_API_KEY" > api-key
fi
for name in api-key grafana-password; do
    [ -s "$name" ] || python -c 'import secrets; print(secrets.token_hex(24), end="")' > "$name"
    echo "To see the $name, run: docker compose exec sigmaserve cat /secrets/$name"
done
