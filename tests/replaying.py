from t7.regression.replay import replay


def assert_passes(case, model=None, **options):
    __tracebackhide__ = True
    result = replay(case, model, **options)
    assert result.passed, str(result)
    return result
