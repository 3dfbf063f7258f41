# make dist builds a static archive for each platform into dist/, with checksums.
#
#   make dist VERSION=v1.0.0 PLATFORMS=linux/amd64

VERSION   ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

.PHONY: dist
dist:
	GO=$(GO) packaging/dist '$(VERSION)' dist $(PLATFORMS)
