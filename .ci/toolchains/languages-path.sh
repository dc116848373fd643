# Joins what languages.sh installs to the environment. CuTe DSL's own .pth file would be read
# only in site-packages, so its folder is named here.
join_languages() {
  local home="$HOME/.cache/kernellab-ci/languages" site
  site="$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')" || return
  printf '%s\n' "$home" "$home/nvidia_cutlass_dsl/dsl_packages" >"$site/kernellab-ci-languages.pth"
}
join_languages
