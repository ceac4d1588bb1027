#!/usr/bin/env bash
if make >&2 && [ "$(./root 144)" = 12 ]; then
    echo 1
else
    echo 0
fi >/logs/verifier/reward.txt
