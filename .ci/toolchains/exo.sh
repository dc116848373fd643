# Exo from PyPI, in an environment of its own: the lab only ever starts its exocc.
# It does not let exocc write bytecode, so pip must.
install_exo() {
  local home="$HOME/.cache/kernellab-ci/exo" release="exo-lang==1.0.0"
  if [ "$(cat "$home/installed" 2>/dev/null)" != "$release" ]; then
    rm -rf "$home"
    "${PYTHON:-python3}" -m venv "$home" &&
      "$home/bin/pip" install --quiet --no-cache-dir --compile "$release" || return
    echo "$release" >"$home/installed"
  fi
  export EXO_EXOCC="$home/bin/exocc"
}
install_exo
