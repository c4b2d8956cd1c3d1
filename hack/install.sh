#!/usr/bin/env bash
# Installs a build under $DESTDIR$PREFIX, or removes what was installed there.
#
# The programs stay together in libexec/sluice, where they find each other. So a runsc in PREFIX/bin, which Docker or
# containerd may be using, is neither replaced nor shadowed.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

fail() {
  echo "$1" >&2
  exit 1
}

prefix=${PREFIX:-/usr/local}
[[ $prefix == /* ]] || fail "PREFIX=$prefix is not an absolute path: use one such as /usr/local or \$HOME/.local"
prefix=${prefix%/}
root=${DESTDIR:-}$prefix

programs=(sluice sluice-cluster containerd-shim-sluice-v1 runsc)
on_path=(sluice containerd-shim-sluice-v1)
unit=lib/systemd/system/sluice.service
declare -A completions=(
  [bash]=share/bash-completion/completions/sluice
  [zsh]=share/zsh/site-functions/_sluice
  [fish]=share/fish/vendor_completions.d/sluice.fish
)

write() { install -D -m 644 /dev/stdin "$root/$1"; }

# add BUILD [NATIVE]: NATIVE is a sluice that runs on this machine, where BUILD is for another.
add() {
  local build=$1 native=${2:-$1/sluice} file shell text
  for file in "${programs[@]}" gvisor-bin LICENSES.txt; do
    [ -e "$build/$file" ] || fail "$build/$file is missing: run \`make build\` first, with Go on PATH"
  done
  file=$(find . \( -name '*.go' -o -name go.mod -o -name versions.sh \) -newer "$build/LICENSES.txt" -print -quit)
  [ -z "$file" ] || fail "${file#./} has changed since the last build: run \`make build\` first"
  mkdir -p "$root/libexec/sluice" 2>/dev/null && [ -w "$root/libexec/sluice" ] ||
    fail "cannot write to $root: run \`sudo make install\`, or choose another PREFIX"

  # install replaces a file and does not write into it, so a running daemon or sandbox is undisturbed.
  install -D -m 755 -t "$root/libexec/sluice/gvisor-bin" "$build"/gvisor-bin/*
  for file in "${programs[@]}"; do install -m 755 "$build/$file" "$root/libexec/sluice/"; done
  mkdir -p "$root/bin"
  for file in "${on_path[@]}"; do ln -sfT "../libexec/sluice/$file" "$root/bin/$file"; done

  for shell in "${!completions[@]}"; do "$native" completion "$shell" | write "${completions[$shell]}"; done
  # In a unit, % begins a specifier and a space ends a word.
  file=${prefix//%/%%}
  file=${file// /\\x20}
  text=$(<deploy/systemd/sluice.service)
  echo "${text//\/usr\/local/"$file"}" | write "$unit"

  rm -rf "$root/share/doc/sluice"
  write share/doc/sluice/LICENSES.txt <"$build/LICENSES.txt"
  find README.md LICENSE docs deploy/examples deploy/helm -name node_modules -prune -o -type f -print0 |
    xargs -0 cp --parents -t "$root/share/doc/sluice"
  chmod -R u=rwX,go=rX "$root/share/doc/sluice"
}

remove() {
  local file
  for file in "${on_path[@]/#/bin/}" "${completions[@]}" "$unit"; do rm -f "$root/$file"; done
  rm -rf "$root/libexec/sluice" "$root/share/doc/sluice"
}

case ${1:-} in
add | remove) "$@" ;;
*) fail "usage: install.sh add BUILD [NATIVE], or install.sh remove" ;;
esac
