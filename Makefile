.DEFAULT_GOAL := help
.PHONY: help bench test lint

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

test: ## Run the tests against a real Postgres and LocalStack; ONLY=name picks some
	@scripts/setup compiler
	cargo test --locked --no-run
	scripts/with-services cargo test --locked $(ONLY)

lint: ## Check formatting, lints, types, and that there is no web UI
	@scripts/setup compiler linters
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	scripts/lint

bench: ## Measure the release binary against a real Postgres; ONLY=name,name picks scenarios
	@scripts/setup compiler postgres
	cargo bench --locked --bench load
