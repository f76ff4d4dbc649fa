#!/bin/sh
# A compiler launcher that fails on warnings (spills and local memory among them) and on ptxas's
# C75xx notes. Those say that it serialised wgmma or ignored setmaxnreg, which costs a kernel much
# of its speed, yet no flag makes them errors.
#
# Judging each compile beats searching a build's log: ccache replays the messages on a hit, and a
# refused object is removed, so an incremental build cannot pass by having nothing to do.

messages=$("$@" 2>&1)
status=$?
[ -z "$messages" ] || printf '%s\n' "$messages" >&2
[ "$status" -eq 0 ] || exit "$status"

# PyTorch's headers are system headers, but g++ still warns about code that it inlined from them.
ours=$(printf '%s\n' "$messages" | grep -v '^[^ ]*/torch/include/')
if printf '%s\n' "$ours" | grep -Eq '\(C75[0-9][0-9]\)|(^|[ :])warning( *:| #)'; then
  while [ "$#" -gt 1 ]; do
    [ "$1" != -o ] || rm -f -- "$2"
    shift
  done
  echo "error: a strict build refuses the messages above (MYGEMM_STRICT=OFF allows them)" >&2
  exit 1
fi
