"""From a delivery's bytes to the few fields that Rouse reads. The rest is skipped, never built."""

import binascii
from typing import TypedDict

import msgspec

from rouse.core.errors import Invalid
from rouse.core.values import Json

_Scalar = str | int | float | bool | None
_VALUE = "_Object | _Scalar | list[_Object | _Scalar | list[msgspec.Raw]]"

_READ = """
    action after app author_association base before body branches check_run check_suite check_suite_id
    comment commit commit_id completed_at conclusion context default_branch deployment deployment_status
    discussion draft environment event full_name head head_branch head_repository head_sha html_url id issue
    label login merge_group mergeable merged merged_at name number path performed_via_github_app
    pull_request pull_requests ref ref_type release repo repository review run_attempt run_started_at sender
    sha slug started_at state status submitted_at tag_name target_url type updated_at user workflow_id
    workflow_job workflow_run
"""
# One shape for every level, in which any field may hold anything: no payload is refused for its shape.
_Object = TypedDict("_Object", dict.fromkeys(_READ.split(), _VALUE), total=False)  # type: ignore[misc]
_decode = msgspec.json.Decoder(_Object).decode

_FORM = "application/x-www-form-urlencoded"
_TO_QUOTED_PRINTABLE = bytes.maketrans(b"%+", b"= ")


def read_payload(body: bytes, content_type: str) -> Json:
    if content_type.lower().startswith(_FORM):
        body = _form_payload(body)
    try:
        return _decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Invalid(f"The delivery is not a JSON object ({error}). Send it as GitHub does.") from None


def _form_payload(body: bytes) -> bytes:
    for field in body.split(b"&", 16):
        if field.startswith(b"payload="):
            # The two encodings differ only in their escape character, and urllib needs seconds for 25 MiB.
            escaped = field.removeprefix(b"payload=").replace(b"=", b"%3D")
            return binascii.a2b_qp(escaped.translate(_TO_QUOTED_PRINTABLE))
    raise Invalid('The form has no "payload" field. To send plain JSON, set Content-Type: application/json.')
