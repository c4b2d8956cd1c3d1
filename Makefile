SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.NOTPARALLEL:

# gVisor needs this Go, and a go command that is set to its local toolchain ignores go.mod.
export GOTOOLCHAIN := $(shell . hack/versions.sh && echo $$GOTOOLCHAIN)
export PATH := $(PATH):/usr/sbin:/sbin
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)

.PHONY: build demo test bench lint generate clean

## build: bin/sluice, bin/runsc and bin/gvisor-bin/
build:
	@hack/setup.sh build
	@hack/build-runsc.sh bin
	CGO_ENABLED=0 go build -ldflags '-X main.stampedVersion=$(VERSION)' -o bin/ ./cmd/...

## demo: the main job, offline
demo: build
	@hack/setup.sh run
	@hack/demo.sh

## test: unit tests, and end-to-end tests on real gVisor, under the race detector
test:
	@hack/setup.sh test
	@hack/build-runsc.sh bin
	go test -race -timeout 30m $(TESTFLAGS) ./...

## bench: the speed targets, as ratios from one run
bench: build
	@hack/setup.sh bench
	go test -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x -timeout 60m ./test/bench

## lint: go build, go vet and golangci-lint, tests included
lint:
	@hack/setup.sh build
	go build ./...
	go vet ./...
	hack/tool.sh golangci-lint run ./...

## generate: deep copies and the worker's gRPC code
generate:
	@hack/setup.sh generate
	hack/generate.sh

clean:
	rm -rf bin dist
