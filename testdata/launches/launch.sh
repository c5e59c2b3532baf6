#!/bin/sh
# Runs the layouts that `launch-oracle --pack` built beside this file, on a GPU. It prints one line for each layout.
cd "$(dirname "$0")" || exit
# shellcheck disable=SC2016 # The inner shell expands these.
xargs -a runs.txt -L 1 -P "${JOBS:-8}" sh -c '
    key=$0; cd "$1" || exit; shift
    result=$(timeout 120 ./prog "$@" 2>/dev/null) || result=start=crashes
    echo "$key $result"'
