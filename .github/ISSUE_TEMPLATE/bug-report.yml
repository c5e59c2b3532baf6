name: Bug report
description: A wrong verdict, a fix that does not work, a wrong output file, a crash or an unclear message.
body:
  - type: markdown
    attributes:
      value: If the bug may be a vulnerability, report it privately instead, as SECURITY.md describes.
  - type: textarea
    id: problem
    attributes:
      label: What happened, and what did you expect?
    validations:
      required: true
  - type: textarea
    id: nvar
    attributes:
      label: The nvar command and its output
      description: Include the exit status. For a wrong verdict, add the output of the same command with `--format json`.
      render: console
    validations:
      required: true
  - type: textarea
    id: real-tool
    attributes:
      label: What the real tool does
      description: Give the command and the message of the linker, the loader or the program, if nvar disagrees with one.
      render: console
  - type: textarea
    id: versions
    attributes:
      label: Versions
      description: >-
        Give the output of `nvar --version`, the versions of the compiler and the linker, and the Linux distribution.
        For a kernel launch, also give the GPU and the driver's version.
    validations:
      required: true
  - type: textarea
    id: reproduction
    attributes:
      label: How to reproduce it
      description: Small sources and the commands that build them help most. Attach only files that you may share.
