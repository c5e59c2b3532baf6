name: Installers
description: Installs pip and micromamba, with which tools/toolchain installs what Debian does not have.

runs:
  using: composite
  steps:
    - run: apt-get update -qq && apt-get install -y -qq python3-pip python3-venv
      shell: sh
    - uses: mamba-org/setup-micromamba@v2
      with:
        micromamba-binary-path: /usr/local/bin/micromamba
        init-shell: none
        generate-run-shell: false
