#!/usr/bin/env bash
nohup python3 -m http.server --directory /site 8000 >/tmp/server.log 2>&1 &
until ss --listening --tcp --numeric | grep --quiet :8000; do
    sleep 0.1
done
