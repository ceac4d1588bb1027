#!/usr/bin/env bash
if [ "$(cat /home/builder/greeting)" = "Hello, builder" ]; then
    echo 1
else
    echo 0
fi >/logs/verifier/reward.txt
