#!/usr/bin/env bash
if [ "$(cat /app/answer)" = 142857 ]; then
    echo 1
else
    echo 0
fi >/logs/verifier/reward.txt
