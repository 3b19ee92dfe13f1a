# Needs only Python 3.11+ and make. `demo` and `test` install into .venv, and the wider checks into .venv-all.
PYTHON ?= python3
# One worker for each core. A file's tests stay on one worker, which then loads their kernels and fixtures once.
PYTEST := -m pytest --numprocesses auto --dist loadfile
ALL := .venv-all/bin

.PHONY: demo test test-slow test-bounds lint site

demo: .venv/base.installed
	@printf '\n== How far each algorithm is from ratings that it has not seen. Lower is better.\n'
	@printf '== C-kNN trails kNN because these films are alike by genre, and its clusters by mean rating cut across genres.\n\n'
	@.venv/bin/mdistance evaluate demo
	@printf '\n== Five films for one user, with the rating that each would get and the film that led to it.\n\n'
	@.venv/bin/mdistance recommend demo --user 1 -n 5
	@printf '\n== A shop: how well each ranker predicts its last four weeks, without and with repeats. Higher is better.\n\n'
	@.venv/bin/mdistance evaluate demo-shop --top 10 --latest 28d --repeats never,allow
	@printf '\n== Five products for one customer, each with a reason that the shop could show.\n\n'
	@.venv/bin/mdistance recommend demo-shop --user 7 -n 5 --repeats allow

test: .venv/test.installed
	.venv/bin/python $(PYTEST) -m "not slow"

test-slow: .venv-all/all.installed
	$(ALL)/python $(PYTEST) -m slow

# Kernels check no bounds by default, so a read past an array's end could otherwise go unnoticed.
test-bounds: .venv-all/all.installed
	NUMBA_BOUNDSCHECK=1 $(ALL)/python $(PYTEST) tests/algorithms tests/rankers tests/data tests/io/readers/test_tokenizer.py

lint: .venv-all/all.installed
	$(ALL)/ruff check .
	$(ALL)/ruff format --check .
	$(ALL)/mypy --strict src
	$(ALL)/lint-imports

site: .venv-all/all.installed
	$(ALL)/mkdocs build --strict

.venv/bin/pip .venv-all/bin/pip:
	$(PYTHON) -m venv $(@:/bin/pip=)

.venv/base.installed: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --quiet --editable .
	touch $@

.venv/test.installed: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --quiet --editable ".[test]"
	touch $@

.venv-all/all.installed: pyproject.toml | $(ALL)/pip
	$(ALL)/pip install --quiet --editable ".[all,test,peers,lint,site]"
	touch $@
