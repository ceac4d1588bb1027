#!/usr/bin/env bash
if [ "$(curl --silent localhost:8000/health.json | jq --raw-output .status)" = up ]; then
    echo 1
else
    echo 0
fi >/logs/verifier/reward.txt
