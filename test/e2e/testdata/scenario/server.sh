#!/bin/sh
# The scenario's workload in plain shell. BusyBox's nc runs this script again for each connection.
set -eu

if [ $# -eq 0 ]; then
  LOADED=$(/skill/probe.sh "$STARTUP_URL")
  export LOADED
  echo 0 >/tmp/count
  exec /app/busybox nc -l -l -p 8080 -e "$0" answer
fi

read -r _ target _
while read -r header && [ ${#header} -gt 1 ]; do :; done
status=200 body=$LOADED
case $target in
/count) body=$(($(cat /tmp/count) + 1)) && echo "$body" >/tmp/count ;;
/probe\?*) body=$(/skill/probe.sh "${target#*\?}") || status=502 ;;
esac
printf 'HTTP/1.0 %s Done\r\nContent-Length: %s\r\n\r\n%s' "$status" ${#body} "$body"
