"""Schemathesis against the OpenAPI spec: whatever is sent, the answer is no 5xx and fits the spec."""

import schemathesis
from footage import CLIPS
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance
from sites import Site

CHECKS = [not_a_server_error, status_code_conformance, response_schema_conformance]


def test_no_request_gets_a_server_error(new_settings):
    site, statuses = Site(new_settings()), set()  # With no root allowed, no uri that is made up is ever read.
    site.upload("car", CLIPS["car"])
    site.cut("u", "car")
    operations = [
        each.ok() for each in schemathesis.openapi.from_asgi("/openapi.json", site.api.app).get_all_operations()
    ]
    assert len(operations) == 20

    for operation in sorted(operations, key=lambda each: each.method == "get", reverse=True):

        @settings(max_examples=20, suppress_health_check=list(HealthCheck))
        @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode]), st.booleans())
        def check(case, known):
            if known and case.method in ("GET", "POST", "PATCH"):  # Ids that are made up would seldom get past a 404.
                real = {"video": "car", "user": "u"}
                case.path_parameters = {name: real.get(name, value) for name, value in case.path_parameters.items()}
            statuses.add(case.call_and_validate(headers={"Authorization": "Bearer t"}, checks=CHECKS).status_code)

        check()
    assert statuses >= {200, 202, 204, 403, 404, 422}
