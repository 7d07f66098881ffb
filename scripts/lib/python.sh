# shellcheck shell=bash
# A cached virtual environment with the clients that the tests run, and their linter.

# Exports TWINMON_PYTHON. Callers have sourced setup.sh.
provide_python() {
    local requirements=bench/tests/python/requirements.txt home
    home=${XDG_CACHE_HOME:-$HOME/.cache}/twinmon/python-$(sha256sum <"$requirements" | cut -c 1-12)
    export TWINMON_PYTHON=$home/bin/python
    [[ -e $home/complete && -x $TWINMON_PYTHON ]] && return
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    say "installing Python packages into $home"
    python3 -m venv --clear "$home"
    "$TWINMON_PYTHON" -m pip install --quiet --disable-pip-version-check --requirement "$requirements"
    touch "$home/complete"
}
