VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
FUZZTIME ?= 10s
GOLANGCI_LINT ?= $(firstword $(wildcard .tools/golangci-lint) golangci-lint)

export CGO_ENABLED := 0

.PHONY: build run demo test race lint fuzz help

build: ## build roqd and roqctl into bin/
	go build -trimpath -ldflags '-X github.com/roq-go/roq/internal/version.stamped=$(VERSION)' -o bin/ ./cmd/...

run: build ## start a broker; flags go in ARGS, as in ARGS='--port-offset 100'
	exec bin/roqd $(ARGS)

demo: ## watch a queue grow, survive a drained host and shrink, on three local hosts
	go run ./internal/demo

test: ## run the tests; those that lack a program skip, and name it under go test -v
	go test ./...

race: ## run the tests under the race detector, which needs a C compiler
	CGO_ENABLED=1 go test -race ./...

lint: ## run golangci-lint, flake8 and mypy
	$(GOLANGCI_LINT) run ./...
	flake8
	mypy --strict --ignore-missing-imports --follow-imports=silent $$(git ls-files -co --exclude-standard '*.py')

fuzz: ## run each fuzz test for FUZZTIME
	@set -e; for file in $$(grep -rl --include='*_test.go' '^func Fuzz' .); do \
		for name in $$(sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\).*/\1/p' $$file); do \
			echo "$$name in $$file"; \
			go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) $$(dirname $$file); \
		done; \
	done

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "  %-6s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
