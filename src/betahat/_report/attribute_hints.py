"""Where a fit keeps what other libraries, or a guess, would look for under another name."""

import re

from betahat._inference.estimate import Stats

_STATISTICS = {name: name for name in Stats._fields} | {
    "rsquared": "r2",
    "r_squared": "r2",
    "rsquared_adj": "adj_r2",
    "fvalue": "f",
    "f_pvalue": "f_p",
    "llf": "loglik",
    "ssr": "sse",  # statsmodels' "sum of squared residuals"
    "ess": "ssm",
    "centered_tss": "sst",
    "scale": "sigma ** 2",
    "mse_resid": "sigma ** 2",
}
_SPELLINGS = {
    "coef": "params coef_ coefs coefficients slope slopes",
    "coef['Intercept']": "intercept intercept_",
    "se": "bse stderr std_errors",
    "t": "tvalues tstat",
    "p": "pvalues pvalue p_values",
    "confint()": "conf_int",
    "vcov": "cov_params",
    "residuals()": "resid",
    "fitted()": "fittedvalues fitted_values",
    "table()": "tidy",
    "test(...)": "f_test t_test wald_test compare_f_test",
    "predict_interval(new)": "get_prediction",
    "with_vcov(...)": "get_robustcov_results",
    "diagnostics.influence()": "get_influence",
    "diagnostics.condition_number(standardised=False)": "condition_number",
    "diagnostics.vif()": "vif",
}
_MEMBERS = {name: f"stats.{own}" for name, own in _STATISTICS.items()} | {
    name: own for own, names in _SPELLINGS.items() for name in names.split()
}
_ADVICE = {
    "summary": "Use print(fit) for the summary, or fit.table() for the coefficients.",
    "fit": "It is fitted already; print it for the summary.",
}


def hint(name: str, shared: type, single: type, response: str | None) -> str | None:
    """What to write in place of `fit.name`, if that is known.

    `single` is the class of a fit of one response, and `shared` the base that it shares with fits
    of several. `response` names one of the responses, if this fit has several.
    """
    member = _MEMBERS.get(name, name)
    head = re.split(r"[.(\[]", member)[0]
    if name.startswith("_") or not hasattr(single, head):
        return _ADVICE.get(name)
    if response is None or hasattr(shared, head):
        return f"Use fit.{member}." if member != name else None
    return f"It has several responses, so choose one: fit[{response!r}].{member}."
