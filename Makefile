# make package              a .deb and an RPM in dist/
# make package PROFILE=dev  a quick .deb of the debug build
# make package ARCH=aarch64 for arm64, after `rustup target add aarch64-unknown-linux-gnu`

SHELL := bash
.SHELLFLAGS := -euo pipefail -c

PROFILE ?= release
ARCH ?= $(shell uname -m)
ifeq ($(PROFILE),dev)
FORMATS ?= deb
export COMPRESS := no
else
FORMATS ?= deb rpm
endif

.PHONY: package
package:
	@packaging/setup compile $(filter rpm,$(FORMATS))
	@rm -f dist/*.deb dist/*.rpm
	@binary=$$(packaging/compile $(PROFILE) $(ARCH)); \
	if [ $(ARCH) != "$$(uname -m)" ]; then GENERATOR=$$(packaging/compile dev); export GENERATOR; fi; \
	packaging/assemble "$$binary" dist $(FORMATS)
