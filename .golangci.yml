version: "2"

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    # Imports point one way. Each rule names a layer, and keeps out all that lies above it; see docs/architecture.md.
    depguard:
      rules:
        product:
          files: ["$all", "!$test", "!${config-path}/test/**", "!${config-path}/internal/testkit/**"]
          deny:
            - pkg: github.com/roq-go/roq/test
            - pkg: github.com/roq-go/roq/internal/testkit
        below-the-daemon:
          files: ["$all", "!$test", "!${config-path}/{test,cmd,client/roqtest,internal/testkit,internal/daemon}/**"]
          deny:
            - pkg: github.com/roq-go/roq/internal/daemon
        below-the-front-ends:
          files: ["$all", "!$test", "!${config-path}/{test,cmd,deploy,docs,client,internal/testkit,internal/daemon,internal/front}/**"]
          deny:
            - pkg: github.com/roq-go/roq/internal/front
            - pkg: github.com/roq-go/roq/client
        no-server-parts:
          files: ["${config-path}/{client,bsonproto,cmd/roqctl,cmd/roqsql,internal}/**", "!$test", "!${config-path}/internal/{testkit,daemon}/**"]
          deny:
            - pkg: github.com/roq-go/roq/gcm
            - pkg: github.com/roq-go/roq/hostmgr
            - pkg: github.com/roq-go/roq/monitor
            - pkg: github.com/roq-go/roq/exchange
            - pkg: github.com/roq-go/roq/statmon
        database-drivers:
          files: ["$all", "!$test", "!${config-path}/cmd/roqsql/internal/table/**"]
          deny:
            - pkg: github.com/jackc/pgx
            - pkg: modernc.org/sqlite
        client:
          files: ["${config-path}/client/**", "!$test", "!${config-path}/client/{roqtest,definitions}/**"]
          deny:
            - pkg: github.com/roq-go/roq/internal/front
            - pkg: github.com/roq-go/roq/internal/server
            - pkg: github.com/roq-go/roq/internal/storage
        relay:
          files: ["${config-path}/internal/front/relay/**", "!$test"]
          deny:
            - pkg: github.com/roq-go/roq/internal/server
            - pkg: github.com/roq-go/roq/internal/transport
        protocol-and-storage:
          files: ["${config-path}/{bsonproto,internal/protocol,internal/storage,internal/security}/**", "!$test"]
          deny:
            - pkg: github.com/roq-go/roq/internal/server
        transport-and-below:
          files: ["${config-path}/internal/**", "!$test", "!${config-path}/internal/{testkit,daemon,front,server,protocol,storage,security}/**"]
          deny:
            - pkg: github.com/roq-go/roq/internal/server
            - pkg: github.com/roq-go/roq/internal/protocol
            - pkg: github.com/roq-go/roq/internal/storage
            - pkg: github.com/roq-go/roq/internal/security
            - pkg: github.com/roq-go/roq/bsonproto
            - pkg: go.mongodb.org/mongo-driver
        message:
          files: ["${config-path}/internal/message/**", "!$test"]
          deny:
            - pkg: github.com/roq-go/roq/internal/transport
            - pkg: net
    # A side effect stands on a line of its own, not in the header of an if.
    gocritic:
      disable-all: true
      enabled-checks: [initClause, sloppyReassign]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # closing a socket, printing to a terminal

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
