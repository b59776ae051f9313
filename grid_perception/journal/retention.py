"""Keeps a journal under its size limit by evicting the oldest history."""

from __future__ import annotations

from grid_perception.journal.handle import JournalHandle
from grid_perception.journal.schema import REVIEW_PREFIX

_NOT_EVIDENCE_OF_OPEN_ALARM = "name NOT IN (SELECT picture FROM alarms WHERE open = 1)"
_NOT_REVIEWED = f"""name NOT IN (
    SELECT picture FROM alarms WHERE record GLOB '*"verdict":"[cr]*'
    UNION ALL SELECT substr(name, {len(REVIEW_PREFIX) + 1}, 40) FROM facts WHERE name GLOB '{REVIEW_PREFIX}*'
)"""  # An image's name is a SHA-1 of 40 digits.
# The SQL conditions of the images, and the tables and conditions of the rows, in the order of eviction.
_EVICTABLE_IMAGES = (f"{_NOT_EVIDENCE_OF_OPEN_ALARM} AND {_NOT_REVIEWED}", _NOT_EVIDENCE_OF_OPEN_ALARM)
_EVICTABLE_ROWS = (("route", "1"), ("gaps", "1"), ("changes", "1"), ("alarms", "open = 0"))


def enforce_size_limit(journal: JournalHandle, limit_bytes: int, new_image_bytes: int) -> bool:
    """Evict the oldest history to stay under `limit_bytes`, and return whether the new images fit.

    Reviewed images are training data, so they are evicted after the others. The images of open alarms are
    never evicted. They may use only 80% of the limit, so that they cannot displace the whole audit trail.
    """
    available_bytes = limit_bytes - new_image_bytes
    image_quota_bytes = 0.8 * available_bytes
    if _get_used_bytes(journal) <= image_quota_bytes:
        return True
    for condition in _EVICTABLE_IMAGES:
        _delete_oldest_rows(journal, "pictures", condition, 2, image_quota_bytes)
    is_within_quota = (
        _get_used_bytes(journal) <= image_quota_bytes
        or journal.query_value("SELECT total(length(jpeg)) FROM pictures") <= image_quota_bytes
    )
    target_bytes = 0.95 * (available_bytes if is_within_quota else limit_bytes)
    for table, condition in _EVICTABLE_ROWS:
        _delete_oldest_rows(journal, table, condition, 100, target_bytes)
    return is_within_quota and _get_used_bytes(journal) <= available_bytes


def _delete_oldest_rows(
    journal: JournalHandle, table: str, condition: str, chunk_size: int, target_bytes: float
) -> None:
    """Delete the rows that meet `condition`, oldest first, until the database fits `target_bytes`."""
    oldest_rows = f"SELECT rowid FROM {table} WHERE {condition} ORDER BY rowid LIMIT {chunk_size}"
    while _get_used_bytes(journal) > target_bytes:
        if not journal.execute_statement(f"DELETE FROM {table} WHERE rowid IN ({oldest_rows})"):
            break


def _get_used_bytes(journal: JournalHandle) -> int:
    """Return the size of the database, excluding its free pages."""
    page_count = journal.query_value("PRAGMA page_count") - journal.query_value("PRAGMA freelist_count")
    return int(page_count * journal.query_value("PRAGMA page_size"))
