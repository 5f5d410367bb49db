import sqlite3
from contextlib import closing

import pytest

from leakgrid import InputError, LeakgridError
from leakgrid.store.database import open_ledger
from leakgrid.store.home import Home
from leakgrid.store.records import SweepRecord


@pytest.fixture
def home(tmp_path):
    place = Home(tmp_path / "home")
    with open_ledger(place, create=True) as ledger:
        ledger.save({("weights", "a"): b"first", ("signals", "a"): b"second"}, {"device": "cpu"})
    return place


def stored_file(home, content):
    return next(path for path in home.path.glob("store/*/*") if path.read_bytes() == content)


def test_what_is_saved_is_found_again_by_its_owner_only(home):
    with open_ledger(home) as ledger:
        assert (ledger.keys("weights"), ledger.keys("curves")) == ({"a"}, set())
        assert ledger.load("signals", "a") == b"second"
    assert home.path.stat().st_mode & 0o777 == 0o700


def test_reading_creates_nothing(tmp_path):
    with open_ledger(Home(tmp_path / "none")) as ledger:
        assert not ledger.keys("weights")
    assert not list(tmp_path.iterdir())


def test_a_damaged_file_is_never_read_and_is_made_again(home):
    stored_file(home, b"first").write_bytes(b"frist")
    with open_ledger(home) as ledger:
        with pytest.raises(LeakgridError, match="damaged"):
            ledger.load("weights", "a")
        assert not ledger.keys("weights")


def test_a_sweep_is_described_by_the_attempt_that_finished_it(home):
    with open_ledger(home) as ledger:
        for attempt, state in enumerate(["failed", "finished", "finished"]):
            ledger.begin_sweep(SweepRecord("id", "name", {"attempt": attempt}, {}, "running"), [])
            ledger.end_sweep("id", state)
        assert ledger.sweep("id").spec == {"attempt": 1}


def test_a_newer_format_is_refused_untouched(home):
    with closing(sqlite3.connect(home.path / "ledger.db")) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = (home.path / "ledger.db").read_bytes()
    with pytest.raises(InputError, match=r"format 99.*Upgrade"), open_ledger(home, create=True):
        pass
    assert (home.path / "ledger.db").read_bytes() == before


def test_a_file_that_is_no_database_is_named(home):
    (home.path / "ledger.db").write_text("not a database, but long enough to have a header")
    with pytest.raises(LeakgridError, match=r"ledger\.db"), open_ledger(home):
        pass
