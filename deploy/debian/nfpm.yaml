# Read by dist.sh, from inside the directory that it has staged.
name: roq
arch: ${ARCH}
version: ${DEB_VERSION}
version_schema: none
section: net
maintainer: The RoQ maintainers
description: |
  elastic message broker
  A queue grows and shrinks with its load, without repartitioning.
  This package holds the daemon, roqd, the command line, roqctl, and roqsql,
  which turns the rows of a database into jobs.
contents:
  - {src: roqd, dst: /usr/bin/roqd}
  - {src: roqctl, dst: /usr/bin/roqctl}
  - {src: roqsql, dst: /usr/bin/roqsql}
  - {src: deploy/roqd.service, dst: /lib/systemd/system/roqd.service}
  - {src: deploy/roq-worker@.service, dst: /lib/systemd/system/roq-worker@.service}
  - {src: deploy/worker.env, dst: /usr/share/roq/worker.env}
  - {src: deploy/roq.sysusers, dst: /usr/lib/sysusers.d/roq.conf}
  - {src: deploy/roqd.toml, dst: /etc/roq/roqd.toml, type: config|noreplace}
  - {src: man/*, dst: /usr/share/man/man1/}
  - {src: completions/bash/*, dst: /usr/share/bash-completion/completions/}
  - {src: completions/zsh/*, dst: /usr/share/zsh/vendor-completions/}
  - {src: completions/fish/*, dst: /usr/share/fish/vendor_completions.d/}
  - {src: README.md, dst: /usr/share/doc/roq/README.md}
  - {src: docs, dst: /usr/share/doc/roq/docs, type: tree}
scripts:
  postinstall: deploy/debian/postinst
  preremove: deploy/debian/prerm
