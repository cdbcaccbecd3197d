"""Downloads a model's files from the Hugging Face Hub, into its client's cache."""

import errno
from pathlib import Path

from ..errors import ResNetError

# The client overflows on an HF_HUB_ETAG_TIMEOUT of 2**31 ms or more, which stands for no timeout.
MAX_TIMEOUT_SECONDS = 10**6


def find_cached_file(repository: str, file_name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache  # its import takes 0.3 s

    path = try_to_load_from_cache(repository, file_name)
    return Path(path) if isinstance(path, str) else None


def _describe_failure(error: BaseException, repository: str, file_name: str) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    match error:
        case errors.GatedRepoError():
            return f"{repository} is gated: request access on its page, then run `hf auth login`"
        case errors.RemoteEntryNotFoundError():
            return f"{repository} on the Hugging Face Hub has no {file_name}"
        case errors.HfHubHTTPError() if error.response.status_code in (401, 403, 404):
            return (
                f"{repository} is neither a file nor a model that the Hugging Face Hub serves to "
                f"you (HTTP {error.response.status_code}): check the name, which is like "
                "timm/resnet18.a1_in1k, or run `hf auth login` for a private model"
            )
        case errors.HFValidationError():
            return f"{repository} is neither a file nor a valid Hugging Face name"
        case errors.OfflineModeIsEnabled():
            cause = "HF_HUB_OFFLINE forbids a download"
        case errors.HfHubHTTPError():
            cause = f"the Hugging Face Hub answered with HTTP {error.response.status_code}"
        case OSError(filename=str()) | OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return f"cannot store {repository} in the cache, $HF_HOME: {error}"
        case _:
            cause = f"the network connection to the Hugging Face Hub failed ({error})"
    return (
        f"{file_name} of {repository} is not in the cache, and {cause}: try again when online, "
        "or pass a directory with its model.safetensors and config.json"
    )


def download_file(repository: str, file_name: str) -> Path:
    """A cached file is used without a request, so a paused run resumes offline and unchanged."""
    from huggingface_hub import constants, hf_hub_download

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    try:
        return find_cached_file(repository, file_name) or Path(
            hf_hub_download(repository, file_name)
        )
    except Exception as error:  # its HTTP and storage libraries each have their own base class
        raise ResNetError(_describe_failure(error, repository, file_name)) from None
