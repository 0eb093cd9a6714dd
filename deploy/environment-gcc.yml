# The compiler of the host code. conda-install.sh puts it inside the environment of environment.yml.
name: gptq-dist-gcc
channels: [conda-forge, nodefaults]
dependencies:
  - gxx_impl_linux-64=16
