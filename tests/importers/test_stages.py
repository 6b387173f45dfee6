from tests.test_architecture import PACKAGE, imports

STAGES = ["cells", "meaning", "timing", "formats"]


def test_a_stage_imports_only_earlier_ones():
    folder = PACKAGE / "importers"
    assert {path.parent.name for path in folder.glob("*/__init__.py")} == set(STAGES)
    for number, stage in enumerate(STAGES, 1):
        names = [name.split(".") for _, name in imports(*(folder / stage).glob("*.py"))]
        used = {name[2] for name in names if name[:2] == ["collector", "importers"]}
        assert stage in used
        assert used <= {"ledger", "options", *STAGES[:number]}, stage
