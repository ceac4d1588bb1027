#!/usr/bin/env bash
greet >~/greeting
