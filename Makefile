SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.NOTPARALLEL:

# gVisor needs this Go, and a go command that is set to its local toolchain ignores go.mod.
export GOTOOLCHAIN := $(shell . hack/versions.sh && echo $$GOTOOLCHAIN)
export PATH := $(PATH):/usr/sbin:/sbin
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)

GO_BUILD = CGO_ENABLED=0 go build -ldflags '-w -X main.stampedVersion=$(VERSION)'

IMAGE ?= sluice:$(VERSION)
ARCHES ?= amd64 arm64
MACOS_ARCHES ?= $(ARCHES)
BIN = bin
DIST = dist

.PHONY: build install uninstall dist image demo test test-cluster test-vm test-vm-arm64 arm64 macos dev-cluster critest soak bench lint generate clean

## build: bin/sluice, bin/sluice-cluster, bin/containerd-shim-sluice-v1, bin/runsc and bin/gvisor-bin/
build:
	@hack/setup.sh build
	@hack/build-runsc.sh '$(BIN)'
	$(GO_BUILD) -o '$(BIN)/' ./cmd/...
	@hack/licenses.sh '$(BIN)'/{sluice,sluice-cluster,containerd-shim-sluice-v1,runsc,gvisor-bin/gvisor_sentry} >'$(BIN)/LICENSES.txt'

## install: the programs, the systemd unit, completions, the manual and the examples, under DESTDIR and PREFIX (/usr/local)
# Under sudo, or without Go, it installs the last build: root's caches are cold, and its files would litter the checkout.
install: $(if $(SUDO_USER),$(if $(wildcard $(BIN)/LICENSES.txt),,build),$(if $(shell command -v go),build))
	@hack/install.sh add '$(BIN)'
	@echo "installed $$('$(BIN)/sluice' version): check the machine with \`sudo $(or $(PREFIX),/usr/local)/bin/sluice doctor\`"

## uninstall: what install made; the state directory stays
uninstall:
	@hack/install.sh remove

## dist: dist/sluice-VERSION-linux-ARCH.tar.gz for each of ARCHES, a darwin one for each of MACOS_ARCHES, and dist/SHA256SUMS
dist: build
	@VERSION='$(VERSION)' BIN='$(BIN)' DIST='$(DIST)' hack/dist.sh $(ARCHES:%=linux-%) $(MACOS_ARCHES:%=darwin-%)

## macos: the client alone, as bin/darwin-ARCH/sluice for each of MACOS_ARCHES
macos:
	@for arch in $(MACOS_ARCHES); do GOOS=darwin GOARCH=$$arch $(GO_BUILD) -o '$(BIN)'/darwin-$$arch/ ./cmd/sluice; done

## image: dist/sluice-image.tar, a Docker archive named IMAGE; PUSH=true also pushes it
image:
	VERSION='$(VERSION)' deploy/image/build.sh dist/image
	CGO_ENABLED=0 go run ./deploy/image/pack -name '$(IMAGE)' -archive dist/sluice-image.tar -push=$(or $(PUSH),false) -compress \
		-entrypoint /usr/local/bin/sluice dist/image/{system,gvisor,shim,sluice}

## demo: the main job, offline
demo:
	@hack/setup.sh run
	@hack/build-runsc.sh bin
	$(GO_BUILD) -o bin/ ./cmd/sluice
	@hack/demo.sh

## test: unit tests, and end-to-end tests on real gVisor, under the race detector
# No result is cached, since Go cannot see a change to the programs that a test builds and runs.
test:
	@hack/setup.sh test
	@$(MAKE) --no-print-directory build
	@hack/build-runsc.sh bin/plain plain
	CGO_ENABLED=1 go test -race -count 1 -timeout 45m $(TESTFLAGS) ./...

## test-cluster: the chart and test/cluster on a two-node cluster in namespaces, which is then removed
test-cluster:
	@hack/cluster/suite.sh $(TESTFLAGS)

## test-vm: the amd64 archive in an emulated machine with cgroup v2 and systemd
test-vm: VM_ARCH = amd64
## test-vm-arm64: the first of those tests, for the arm64 archive
test-vm-arm64: VM_ARCH = arm64
test-vm-arm64: TESTFLAGS = -run TestTheShippedUnitStarts
test-vm test-vm-arm64:
	@hack/setup.sh vm-$(VM_ARCH)
	@GZIP_LEVEL=1 $(MAKE) --no-print-directory dist ARCHES=$(VM_ARCH) MACOS_ARCHES= DIST='$(BIN)/vm' VERSION=test-vm
	@hack/vm/test.sh $(VM_ARCH) '$(BIN)/vm/sluice-test-vm-linux-$(VM_ARCH).tar.gz' $(TESTFLAGS)

## arm64: builds the programs for arm64 into bin/arm64, and vets the source for it
arm64:
	GOARCH=arm64 $(MAKE) --no-print-directory build BIN='$(BIN)/arm64'
	GOARCH=arm64 CGO_ENABLED=0 go vet -tags cluster,vm,cri ./...

## dev-cluster: the same cluster, left running
dev-cluster:
	@hack/cluster/dev.sh

## critest: cri-tools' conformance suite under the RuntimeClass's shim
critest:
	@hack/setup.sh cluster
	@hack/critest/run.sh $(TESTFLAGS)

## soak: OPERATIONS random operations (1000) drawn from SEED (any), with traffic and kills, checked against a model
soak:
	@hack/setup.sh test
	@hack/build-runsc.sh bin
	CGO_ENABLED=0 go test -v -count 1 -timeout 2h ./test/soak -operations '$(or $(OPERATIONS),1000)' -seed '$(or $(SEED),0)'

## bench: the speed targets, as ratios from one run; BENCH=Name picks some
bench: build
	@hack/bench.sh '$(or $(BENCH),.)'

## lint: go build, go vet and golangci-lint, tests included
# Without cgo it shares the build's cache.
lint: export CGO_ENABLED := 0
lint:
	@hack/setup.sh build
	go build ./...
	go vet -tags cluster,vm,cri ./...
	hack/tool.sh golangci-lint run ./...

## generate: deep copies, the CRDs, the code of the APIs, the service's reference and the guest libraries
generate:
	@hack/setup.sh generate
	hack/generate.sh

clean:
	rm -rf bin dist
