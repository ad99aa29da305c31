"""A session that an earlier release saved keeps loading."""

from pathlib import Path

SESSION = Path(__file__).parents[2] / "golden" / "1" / "session.npz"


def test_a_session(run_script):
    source = """
        import sys, achar
        achar.load_session(sys.argv[1], names=["grid"])
        assert grid.tolist() == [0, 1, 2]
        names = achar.load_session(sys.argv[1], trust=True)
        assert names == "xml sqrt np achar Scaler scale scaler grid state".split()
        scale = 5
        assert isinstance(scaler, Scaler) and scaler.apply(4) == 10 and state["grid"] is grid
        assert state["parse"] is xml.dom.minidom.parseString
        assert "generator" in state["batches"].reason
    """
    run_script(source, SESSION)
