VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
FUZZTIME ?= 10s
GOLANGCI_LINT ?= $(firstword $(wildcard $(CURDIR)/.tools/golangci-lint) golangci-lint)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
ENGINE ?= docker
SEED ?= 1
SEEDS ?= 4
FAULTS ?= 40
MOVES ?= 40
# A keyed run on real processes takes about half a core, so several seeds run side by side.
KEYED_AT_ONCE ?= 3
SOAK ?= 20m

STAMP = -X github.com/roq-go/roq/internal/version.stamped=$(VERSION)
MYPY = mypy --strict --ignore-missing-imports --follow-imports=silent
# These are pure, or only drive other processes. roqsql is left out because SQLite would take minutes to compile.
NOTHING_TO_RACE = -e bsonproto -e 'cmd/roqsql' -e deploy -e 'gcm/internal/(planner|state)' -e monitor/internal/balance \
	-e 'exchange/internal/(delays|ids|jobs|lastvalues|names|record|varints)' -e 'test/(capture|manual|scale|sdk|surface|upgrade)' \
	-e 'internal/(daemon/(config|plan)|front/notation|message(/framing)?|protocol/(cluster|export|keyspace)|sequence|tomlfile|units)'
# Tests on real sockets mostly wait, so more of them run at once than there are cores.
SIDE_BY_SIDE = -p 4 -parallel 8
# Test binaries that are kept are linked again only when they change. For that, no two packages may share a last name.
KEEP_BINARIES = -o .tools/tests/ -ldflags '-s -w'
NODE_MODULES = zeromq@6.8.0 typescript@7.1.2 @types/node@26.6.6

export CGO_ENABLED := 0
# Property tests draw the same cases each time. RAPID_SEED=0 draws new ones.
export RAPID_SEED ?= 1

.PHONY: build broker run demo test race surface lint node-modules fuzz simulate simulate-unsafe simulate-keyed simulate-keyed-unsafe torture torture-unsafe bench scale soak dist image help

build: ## build roqd, roqctl and roqsql into bin/
	go build -trimpath -ldflags '$(STAMP)' -o bin/ ./cmd/...

# This leaves out roqsql, whose SQLite takes longer to compile than all the rest.
broker:
	go build -trimpath -ldflags '$(STAMP)' -o bin/ ./cmd/roqd ./cmd/roqctl

run: broker ## start a broker; flags go in ARGS, as in ARGS='--port-offset 10000'
	exec bin/roqd $(ARGS)

demo: ## watch a queue grow, survive a drained host and shrink, and a keyed one split and merge
	go run ./test/demo

test: ## run the tests; those that lack a program skip, and name it under go test -v
	go test -vet=off $(KEEP_BINARIES) $(SIDE_BY_SIDE) ./... # The linters include vet.

race: ## run the tests under the race detector, which needs a C compiler
	CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 go test -race -short -vet=off -ldflags '-s -w' \
		$$(go list ./... | cut -d / -f 4- | grep -Evx $(NOTHING_TO_RACE) | sed 's|^|./|')

surface: ## add what is new in the public API, flags, JSON and metrics to test/surface/listings
	go test -run '^TestSurface' ./test/surface ./internal/front/web ./cmd/roqd ./cmd/roqctl ./cmd/roqsql -update

lint: node-modules ## run golangci-lint, flake8, mypy and tsc
	$(GOLANGCI_LINT) run ./...
	cd test/bench && GOOS=linux $(GOLANGCI_LINT) run ./...
	flake8
	$(MYPY) $$(git ls-files -co --exclude-standard '*.py')
	.tools/node_modules/.bin/tsc -p .jsconfig.json

node-modules: ## install tsc, and what the Node.js library needs, into .tools/
	npm install --prefix .tools --no-save --no-package-lock --no-audit --no-fund --ignore-scripts --prefer-offline $(NODE_MODULES)

fuzz: ## run each fuzz test for FUZZTIME
	@set -e; for file in $$(grep -rl --include='*_test.go' '^func Fuzz' .); do \
		for name in $$(sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\).*/\1/p' $$file); do \
			echo "$$name in $$file"; \
			go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 0 $$(dirname $$file); \
		done; \
	done

simulate: ## check simulated clusters under FAULTS faults each, for SEEDS seeds from SEED on
	go test ./test/simulation -skip KeyedSimulation -count 1 -timeout 0 -seed $(SEED) -seeds $(SEEDS) -faults $(FAULTS) $(ARGS)

simulate-unsafe: ## show that the simulation catches a roqd that confirms before it replicates
	go test -tags roq_unsafe_confirm ./test/simulation -skip KeyedSimulation -count 1 -expect-loss

simulate-keyed: ## check a simulated keyed queue through MOVES splits and merges under faults, for SEEDS seeds from SEED on
	go test ./test/simulation -run KeyedSimulation -count 1 -timeout 0 -v -seed $(SEED) -seeds $(SEEDS) -moves $(MOVES) $(ARGS)

simulate-keyed-unsafe: ## show that it catches a roqd without the takeover's fence, and one that forgets IDs at a split
	@set -e; for flaw in roq_unsafe_no_fence roq_unsafe_forget_ids; do \
		go test -vet=off -tags $$flaw ./test/simulation -run KeyedSimulation -count 1 -moves 8 -expect-flaw $$flaw; \
	done

torture: broker ## check a real cluster under FAULTS faults, then through MOVES splits and merges, for each SEED; needs Linux and nftables
	go build -trimpath -o .tools/ ./test/torture
	@[ $(FAULTS) = 0 ] || for seed in $(SEED); do .tools/torture -roqd bin/roqd -seed $$seed -faults $(FAULTS) || exit; done
	@[ $(MOVES) = 0 ] || echo $(SEED) | xargs -n 1 -P $(KEYED_AT_ONCE) .tools/torture -roqd bin/roqd -moves $(MOVES) -seed

torture-unsafe: ## show that the checker catches a roqd that confirms before it replicates
	go build -trimpath -tags roq_unsafe_confirm -o .tools/roqd-unsafe ./cmd/roqd
	go run -trimpath ./test/torture -roqd .tools/roqd-unsafe -expect-loss

scale: broker ## measure many connections and queues, a large log, scaling out and failover; ARGS names cases
	go run ./test/scale -roqd bin/roqd $(ARGS)

soak: broker ## check that goroutines, descriptors and heap stay flat under churn, for SOAK
	go run ./test/scale -roqd bin/roqd -soak $(SOAK)

bench: ## measure RoQ against NATS, Redis, libzmq and a bare relay; needs Linux; ARGS=-help lists the flags
	go -C test/bench build -o '$(CURDIR)/.tools/bench/' .
	.tools/bench/bench $(ARGS)

dist: .tools/nfpm ## build archives for PLATFORMS, .deb packages and checksums into dist/
	VERSION='$(VERSION)' LDFLAGS='-s -w $(STAMP)' NFPM='$(CURDIR)/.tools/nfpm' deploy/dist.sh $(PLATFORMS)

image: ## build the container image roq with ENGINE: docker, podman or buildah
	GOOS=linux go build -trimpath -ldflags '-s -w $(STAMP)' -o dist/image/bin/ ./cmd/...
	mkdir -p dist/image/data
	chmod -R a+rX dist/image
	$(ENGINE) build -f deploy/Dockerfile -t roq .

.tools/nfpm:
	GOBIN='$(CURDIR)/.tools' go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-22s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
