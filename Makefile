# Targets build the whole workspace, since another set of features would compile the dependencies again.
CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
RELEASE := --release --workspace --locked

.PHONY: test soak lint lint-config page screenshot chart package examples demo bench compare packing

# Runs every test. The first run installs a control plane into the user's cache folder.
test:
	$(CARGO) test --workspace --locked

# Plays 100,000 seeds of the simulation test, or SEEDS=FIRST..END; a million pods, to look for leaks; and the fuzzer.
soak:
	SEEDS=$(or $(SEEDS),0..100000) $(CARGO) test $(RELEASE) --test simulation -- --nocapture cached_and_plain gangs_start
	$(CARGO) build $(RELEASE) --bin churn
	$(TARGET)/release/churn
	STOWAGE_FUZZ_ROUNDS=2000000 $(CARGO) test --release --locked --package stowage-model fuzz

# Checks the format and the lints of the Rust code.
lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- --deny warnings

# Checks the scripts, the workflows and the alert rules. It needs shellcheck, actionlint and promtool.
lint-config:
	shellcheck .ci/run benches/dump.sh examples/plugins/build-outside
	actionlint
	sed '1,/^spec:/d' config/monitoring/alerts.yaml | promtool check rules /dev/stdin

# Lints the scripts of the pages, and tests the pages in a browser. It needs Node.js and Chromium.
page: e2e/page/node_modules
	e2e/page/node_modules/.bin/biome ci --error-on-warnings
	$(CARGO) build --workspace --bin stowage --locked
	STOWAGE_BIN=$(TARGET)/debug/stowage node --test e2e/page/*.test.js

# Takes the manual's picture of that page again.
screenshot: e2e/page/node_modules
	$(CARGO) build --workspace --bin stowage --locked
	STOWAGE_BIN=$(TARGET)/debug/stowage node e2e/page/screenshot.js docs/simulate.png

e2e/page/node_modules: e2e/page/package-lock.json
	npm ci --prefix e2e/page --ignore-scripts --no-audit --no-fund

# Refreshes the chart's copies of the manifests. Helm reads nothing outside a chart, and some installers drop links.
chart:
	cp config/deploy/cluster-role.yaml config/crds/*.yaml config/monitoring/alerts.yaml \
	  config/monitoring/dashboard.json config/referee/policy.yaml config/chart/files/

# Packages the crates, and builds each from its package alone.
package:
	$(CARGO) package --workspace --locked

# Builds the example plugins outside the checkout, against the last commit, and runs them.
examples:
	examples/plugins/build-outside

# Schedules an example on a local control plane, and cleans up.
demo:
	$(CARGO) build --workspace --bins --locked
	$(TARGET)/debug/demo

# Runs the criterion benchmarks; FILTER narrows them.
bench:
	$(CARGO) bench --workspace --locked --bench engine -- $(FILTER)

# Times stowage against kube-scheduler. For a smaller run: make compare ARGS="replicas,trickle --nodes 100"
compare:
	$(CARGO) build $(RELEASE) --bin stowage --bin compare
	STOWAGE_BIN=$(TARGET)/release/stowage $(TARGET)/release/compare $(ARGS)

# Measures how much of a trace's GPUs each profile puts to work: make packing ARGS="NODES.csv PODS.csv..."
packing:
	$(CARGO) build $(RELEASE) --bin stowage --bin packing
	STOWAGE_BIN=$(TARGET)/release/stowage $(TARGET)/release/packing $(ARGS)
