#!/usr/bin/env bash
if [ "$(git show HEAD:notes)" = precious ]; then
    echo 1
else
    echo 0
fi >/logs/verifier/reward.txt
