#!/bin/sh
# Orders a meal from the kitchen (examples/kitchen) by HTTP.   sh submit.sh [URL]
set -eu
gateway=${1:-http://127.0.0.1:7329}
id=order-$(date +%s)-$$
call() { curl --silent --show-error --fail-with-body --header "Authorization: Bearer ${ENSEMBLE_TOKEN:-}" "$@"; echo; }

call "$gateway/ensembles/kitchen/jobs" --header "Content-Type: application/json" \
  --data '{"task": "prepare-meal", "input": "Club sandwich, room 205", "request_id": "'"$id"'"}'
call "$gateway/jobs/$id/response?wait=60"
