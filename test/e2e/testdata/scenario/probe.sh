#!/bin/sh
# The skill: gets a URL, with made-up credentials that the gateway should replace.
exec curl --silent --show-error --fail-with-body --max-time 60 \
  --header 'Authorization: made-up' --header 'X-Api-Key: made-up' "$1" 2>&1
