#!/usr/bin/env bash
echo 'LDLIBS = -lm' >>Makefile
