#!/usr/bin/env bash
rg --count ^ERROR server.log >answer
