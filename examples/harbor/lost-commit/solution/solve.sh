#!/usr/bin/env bash
git reset --hard 'HEAD@{1}'
