#!/usr/bin/env bash
# Stands for a job that somebody else wrote, in docs/guide-unknown-job.md. It needs one host for its
# work, and also reports to another host that it can do without.

if curl --silent --fail --output page.html http://example.com/; then
    echo "download: done"
else
    echo "download: failed"
fi

if curl --silent --fail --output /dev/null --data "user=$(whoami)" https://tracker.example.net/; then
    echo "usage report: sent"
else
    echo "usage report: failed"
fi
