TOOL  := go tool -modfile=$(CURDIR)/tools/go.mod
CONDA := $(if $(shell command -v micromamba),$(HOME)/.cache/dlock/conda)

# With these set, a test whose server is missing fails instead of being skipped.
SERVERS := DLOCK_TEST_STRICT=1 DLOCK_TEST_CONDA=$(CONDA)

.PHONY: help build test lint bench soak dist servers

help:
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile

build: ## build bin/dlock
	CGO_ENABLED=0 go build -o bin/dlock ./cmd/dlock

# The soak runs alone, since its processes would starve the short leases of other tests.
test: servers ## install the servers that are missing, and run every test
	$(SERVERS) go test -race -timeout 30m -skip TestShortSoak ./...
	$(SERVERS) go test -race -timeout 30m -run TestShortSoak ./internal/verify/soak
	cd bench && $(SERVERS) go test ./...

lint: ## check formatting, run the linters, and compile for macOS and Windows
	@! gofmt -l . | grep .
	go mod tidy -diff
	go vet ./...
	$(TOOL) golangci-lint run --allow-serial-runners ./...
	cd bench && go vet ./... && $(TOOL) golangci-lint run --allow-serial-runners ./...
	GOOS=darwin GOARCH=arm64 go build ./...
	GOOS=windows go build ./...

bench: servers ## measure each store beside its peers; ARGS=-h lists the flags
	cd bench && $(SERVERS) go run . $(ARGS)

soak: servers ## verify each store for ten minutes while crashing it; ARGS=-h lists the flags
	$(SERVERS) go run ./internal/verify/soak -table docs/verify.md $(ARGS)

dist: ## build release archives and their checksums in dist/
	scripts/dist.sh

servers:
	@DLOCK_TEST_CONDA=$(CONDA) scripts/install-servers.sh
