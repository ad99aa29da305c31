# Every target sets up what it needs in .venv.

PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

C_FILES := $(shell find include src cli python/ext tests fuzz examples -name '*.[ch]')
PACKAGE_FILES := $(shell find include src cli python -type f ! -name '*.pyc') \
                 meson.build meson.options pyproject.toml
PYTHON_FOLDERS := python tests benchmarks examples fuzz
JOBS := $(shell getconf _NPROCESSORS_ONLN)

.PHONY: demo test test-c test-python test-without-torch test-sanitized test-extra test-gpu \
        sanitized-environment lint bench clean

demo: $(VENV)/has-demo $(VENV)/has-achar
	PYTHONWARNINGS=error:achar $(BIN)/python examples/digits/demo.py

# pip uses one core, so it installs torch while the C tests run.
test: $(VENV)/has-build
	$(MAKE) -j2 test-c $(VENV)/has-test
	$(MAKE) test-python

test-c: $(VENV)/has-build
	test -f build/sanitized/build.ninja || $(BIN)/meson setup build/sanitized \
	    -Dtests=true -Dbuildtype=debug -Db_sanitize=address,undefined -Dwerror=true
	$(BIN)/meson test -C build/sanitized --print-errorlogs

test-python: $(VENV)/has-test $(VENV)/has-achar
	$(BIN)/pytest -q -n auto --maxprocesses 4

# For a Python that torch does not serve, or to save the download.
test-without-torch: $(VENV)/has-test-without-torch $(VENV)/has-achar
	$(BIN)/pytest -q -n auto --maxprocesses 4 tests/python

SANITIZED := build/venv-sanitized
# The other tests start hundreds of processes, which is slow here and reaches little more C.
SANITIZED_TESTS := $(addprefix tests/python/,cli compatibility fingerprint load objects save trust \
                   checkpoints/test_incremental.py checkpoints/test_restore.py run/test_sets.py)
REPORTS := $(abspath build/sanitizer-reports)

sanitized-environment:
	$(MAKE) VENV=$(SANITIZED) $(SANITIZED)/has-test-without-torch $(SANITIZED)/has-achar \
	    MESON_OPTIONS='-Db_sanitize=address,undefined -Ddebug=true -Doptimization=1 -Db_ndebug=false'

# Runs the extensions and the command under ASan and UBSan. Python itself is built without ASan,
# so its runtime is preloaded, and so is the C++ runtime, whose exceptions ASan intercepts.
# Reports go to files, since a test may hide a child's output or expect it to fail. GCC's UBSan
# writes only to stderr, so it aborts, and ASan reports the abort.
test-sanitized: sanitized-environment
	rm -rf $(REPORTS) && mkdir $(REPORTS)
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) libstdc++.so.6" PYTHONMALLOC=malloc \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:handle_abort=1:log_path=$(REPORTS)/asan \
	UBSAN_OPTIONS=halt_on_error=1:abort_on_error=1:log_path=$(REPORTS)/ubsan \
	$(SANITIZED)/bin/pytest -q -n auto --maxprocesses 4 -m 'not memory' $(SANITIZED_TESTS); \
	    status=$$?; ! grep -rh -A 60 -e ERROR: -e 'runtime error:' $(REPORTS) && exit $$status

# These download models, and need the programs that docs/internals/contributing.md lists.
test-extra: $(VENV)/has-extra $(VENV)/has-achar
	$(BIN)/pytest -q -n auto --maxprocesses 2 --dist loadfile tests/extra

# Needs a GPU, and a CUDA build of torch.
test-gpu: $(VENV)/has-test $(VENV)/has-bench $(VENV)/has-achar
	$(BIN)/pytest -q -rs tests/gpu
	$(BIN)/python benchmarks/gpu.py $(ARGS)

lint: $(VENV)/has-lint
	@$(BIN)/clang-format --dry-run -Werror $(C_FILES)
	@echo $(filter %.c,$(C_FILES)) | xargs -n 8 -P $(JOBS) sh -c '$(BIN)/clang-tidy --quiet "$$@" -- \
	    -std=c11 -D_GNU_SOURCE -Iinclude -Isrc -Icli -Ipython/ext -isystem \
	    $(shell $(PYTHON) -c "import sysconfig; print(sysconfig.get_path('include'))")' tidy
	$(BIN)/ruff format --check $(PYTHON_FOLDERS)
	$(BIN)/ruff check $(PYTHON_FOLDERS)
	$(BIN)/mypy python/achar

bench: $(VENV)/has-bench $(VENV)/has-achar
	$(BIN)/python benchmarks/run.py $(ARGS)
	$(if $(ARGS),,$(BIN)/python benchmarks/comparison.py)
	$(if $(ARGS),,$(BIN)/python benchmarks/costs.py)
	$(if $(ARGS),,$(BIN)/python benchmarks/resuming.py)
	$(if $(ARGS),,$(BIN)/python benchmarks/replay.py)

clean:
	rm -rf build $(VENV)

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

.PRECIOUS: $(VENV)/has-%
$(VENV)/has-%: requirements/%.txt $(VENV)/pyvenv.cfg
	$(BIN)/pip install -q -r $<
	touch $@

$(VENV)/has-test $(VENV)/has-bench: requirements/demo.txt
$(VENV)/has-test: requirements/test-without-torch.txt
$(VENV)/has-extra: requirements/test.txt

$(VENV)/has-achar: $(PACKAGE_FILES) $(VENV)/has-build
	$(BIN)/pip install -q --no-build-isolation -Cbuild-dir=build/wheel-$(notdir $(VENV)) \
	    $(addprefix -Csetup-args=,$(MESON_OPTIONS)) .
	touch $@
