def test_no_integration_imports_its_library_until_it_is_used(run_script):
    run_script("""
        import sys
        import achar

        for name in dir(achar.integrations):
            assert getattr(achar.integrations, name).__name__ == f"achar.integrations.{name}"
        libraries = "dask datasets distributed joblib lightning ray torch".split()
        assert not sys.modules.keys() & libraries
    """)
