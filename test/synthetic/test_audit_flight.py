import itertools
from collections import Counter

import numpy as np

from grid_perception.reports.audit.views import extract_views
from grid_perception.synthetic.audit_flight import AuditFlight


def test_audit_of_ground_truth_at_every_third_frame_matches_class_counts():
    flight = AuditFlight(seed=100, structure_count=2)
    (view,) = extract_views(itertools.islice(flight, 0, None, 3), np.asarray)
    assert Counter(counted_object.material for counted_object in view.objects) == flight.class_counts
    assert flight.class_counts["suspension_clamp"] >= 2
