import shutil

from tests.release.conftest import STORED
from vakra_engine import RunSettings, run
from vakra_engine.data.suite_stamp import suite_stamp


def test_the_stamp_changes_with_any_file_of_the_suite_and_not_with_a_run(tmp_path):
    suite = shutil.copytree(STORED / "suite-1", tmp_path / "suite")
    stamps = [suite_stamp(suite)]
    run(RunSettings(suite=suite, agent="oracle", capabilities=[1]), tmp_path / "run")
    assert suite_stamp(suite) == stamps[0]
    for path in [path for path in suite.rglob("*") if path.is_file()]:
        path.write_bytes(path.read_bytes() + b" ")
        stamps.append(suite_stamp(suite))
    assert len(set(stamps)) == len(stamps) > 10
